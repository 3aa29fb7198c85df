/*
 * A request to embed, classify or rerank, whatever its transport. Each input gives a few floats
 * and no tokens. vLLM calls these pooling requests.
 */
#pragma once

#include "worker/model/prompts.h"

typedef enum {
    TASK_EMBED,
    TASK_CLASSIFY,
    TASK_RERANK,
} PoolingTask;

typedef enum {
    INPUT_TEXT,
    INPUT_TOKENS,
    INPUT_CHAT,
} InputKind;

/* One input. It owns `tokens` and `chat`, and borrows `text`. A document to rerank is a text. */
typedef struct {
    InputKind kind;
    Text text;
    IdList tokens;
    Chat chat;
} PoolingInput;

/* The transport's list of inputs. They are read one at a time, and perhaps more than once. */
typedef struct {
    size_t count;
    Status (*read)(const void *context, size_t index, PoolingInput *input); /* It starts zeroed. */
    const void *context;
    const char *field; /* What the request calls the list, for messages. */
} PoolingInputs;

/* Says which input a failure is about, as "input[2]: ", if there are several. */
static inline Status pooling_status_of_input(const PoolingInputs *inputs, size_t index,
                                             Status status)
{
    return inputs->count > 1 ? status_of_item(inputs->field, index, status)
                             : status_of_field(inputs->field, status);
}

typedef enum {
    NORMALIZE_AS_SAVED, /* The folder's sentence-transformers files decide. */
    NORMALIZE_ALWAYS,
    NORMALIZE_NEVER,
} Normalizing;

/* The fields of this struct and of the next two are explained in worker.proto. */
typedef struct {
    size_t dimensions;
    Normalizing normalizing;
    bool has_prompt_name;
    Text prompt_name;
} EmbedOptions;

/* An empty text asks for the default, except in `query`. */
typedef struct {
    Text query;
    Text instruction;
    Text prompt_template;
    Text yes_token;
    Text no_token;
    size_t top_n;
    size_t max_tokens_per_doc;
    bool parses_special_tokens;
} RerankOptions;

typedef struct {
    PoolingTask task;
    Prompt settings; /* Only the adapter, the priority and the scope are set. */
    PoolingInputs inputs;

    size_t truncation; /* A count of tokens, TRUNCATE_TO_FIT, or 0 to refuse a long input. */
    bool truncates_left;
    bool omits_special_tokens;
    bool wants_raw_scores;

    EmbedOptions embed;
    RerankOptions rerank;
} PoolingRequest;
