/*
 * What a folder's config.json says about a score head: the names of its labels, how its scores
 * become probabilities, and which token is padding. PEFT saves no config.json, so an adapter has
 * these settings only if its owner adds one, for example with `model.config.save_pretrained()`.
 */
#pragma once

#include "common/hash.h"
#include "loader/files/text_files.h"

/* Qwen3-Reranker was trained with this system message and this instruction. */
#define USUAL_QUESTION                                                                       \
    "Judge whether the Document meets the requirements based on the Query and the Instruct " \
    "provided."
#define USUAL_INSTRUCTION \
    "Given a web search query, retrieve relevant passages that answer the query"

/* The values of `problem_type`. */
typedef enum {
    PROBLEM_UNSPECIFIED,
    PROBLEM_SINGLE_LABEL,
    PROBLEM_MULTI_LABEL,
    PROBLEM_REGRESSION,
} ProblemType;

/* The `activation_fn` that sentence-transformers' CrossEncoder applies to a head's score. */
typedef enum {
    RELEVANCE_SIGMOID,
    RELEVANCE_RAW,
    RELEVANCE_UNSUPPORTED,
} RelevanceFunction;

/* Read the last three fields directly, and the others through the functions below. */
typedef struct {
    Status fault;
    json_t *names; /* A list of the names in `id2label`, or NULL. */
    ProblemType problem;
    bool are_labels_inherited; /* `names` and `problem` are from the model's folder. */
    size_t pad_token;          /* SIZE_MAX if there is none. */

    /*
     * sentence-transformers' CrossEncoder saved the folder, and puts a query and a document through
     * the chat template or after a default prompt. The tokenizer's plain pair would score wrongly.
     */
    bool formats_pairs;

    /* A CrossEncoder saved the folder, with another prompt than Qwen3-Reranker's. */
    bool has_own_question;

    RelevanceFunction relevance;
} ClassifierSettings;

/*
 * Reads a folder's settings. `model` is NULL for a model's own folder, and otherwise gives what an
 * adapter's folder leaves open. A wrong field does not fail this call, but classifier_labels().
 * The caller frees the settings whether or not this succeeds.
 */
Status classifier_settings_read(const TextFiles *files, const ClassifierSettings *model,
                                ClassifierSettings *settings);
void classifier_settings_free(ClassifierSettings *settings);

/*
 * Adds the settings to a hash. Labels add nothing unless they have a problem type or real names,
 * since the configs of models that only generate have pad tokens and names like LABEL_0 too.
 */
void classifier_settings_hash(const ClassifierSettings *settings, Hash *hash);

/* How a head's scores become its answer, by the rules of transformers' pipeline. */
typedef enum {
    SCORE_SOFTMAX,
    SCORE_SIGMOID,  /* The head has one label, or the problem is multi-label. */
    SCORE_IDENTITY, /* The problem is regression. */
} ScoreFunction;

/* The labels of one head. They last as long as the settings. */
typedef struct {
    ScoreFunction function;
    const json_t *names;
} Labels;

/* Describes a head with `label_count` outputs. It fails if config.json is wrong for that head. */
Status classifier_labels(const ClassifierSettings *settings, size_t label_count, Labels *labels);

typedef struct {
    char text[32];
} DefaultLabel;

/* Gives a label's name in `id2label`. Without one, it writes LABEL_<index> to `spare`. */
const char *label_name(const Labels *labels, size_t index, DefaultLabel *spare);

/*
 * transformers scores the last token that is not padding. This gives the length of an input up to
 * and including that token. An input of nothing but padding keeps its first token.
 */
size_t classifier_scored_length(const ClassifierSettings *settings, const uint32_t *tokens,
                                size_t count);
