#include "loader/heads/classifier_settings.h"

#include <stdio.h>
#include <string.h>

static const char *const problem_names[] = {
    [PROBLEM_SINGLE_LABEL] = "single_label_classification",
    [PROBLEM_MULTI_LABEL] = "multi_label_classification",
    [PROBLEM_REGRESSION] = "regression",
};

static Status take_problem(const json_t *config, ClassifierSettings *settings)
{
    for (ProblemType problem = PROBLEM_SINGLE_LABEL; problem < COUNT_OF(problem_names); problem++) {
        if (json_field_is(config, "problem_type", problem_names[problem])) {
            settings->problem = problem;
            return success();
        }
    }
    return json_field(config, "problem_type") == NULL
               ? success()
               : json_wrong_field(config, "problem_type",
                                  "single_label_classification, multi_label_classification or "
                                  "regression");
}

static Status take_names(const json_t *config, ClassifierSettings *settings)
{
    static const char expected[] = "a map from \"0\", \"1\" and so on to names";
    const json_t *map = json_field(config, "id2label");

    if (json_is_unset(map)) {
        return success();
    }
    if (!json_is_object(map)) {
        return json_wrong_field(config, "id2label", expected);
    }

    settings->names = json_array();
    for (size_t index = 0; index < json_object_size(map); index++) {
        char key[24];
        size_t number = 0;
        snprintf(key, sizeof key, "%zu", index);

        /* Labels that come straight from a data set are often whole numbers. */
        json_t *name = json_object_get(map, key);
        bool is_number = json_as_index(name, UINT32_MAX, &number);
        if (!is_number && !json_is_string(name)) {
            return json_wrong_field(config, "id2label", expected);
        }
        json_list_append(&settings->names,
                         is_number ? json_sprintf("%zu", number) : json_incref(name));
    }
    return settings->names != NULL ? success() : out_of_memory("the names of labels");
}

/* A multimodal model keeps the field in `text_config`. Some configs write -1 for no token. */
static Status take_pad_token(const json_t *config, ClassifierSettings *settings)
{
    const json_t *text_config = json_field(config, "text_config");
    const json_t *owner = json_field(text_config, "pad_token_id") != NULL ? text_config : config;
    const json_t *field = json_field(owner, "pad_token_id");

    if (json_number_value(field) < 0) {
        settings->pad_token = SIZE_MAX;
    } else if (field != NULL && !json_as_index(field, UINT32_MAX, &settings->pad_token)) {
        return json_wrong_field(owner, "pad_token_id", "a token id");
    }
    return success();
}

/* An activation is saved as the path of its class, such as torch.nn.modules.linear.Identity. */
static void take_relevance(const json_t *activation, ClassifierSettings *settings)
{
    if (!json_is_string(activation)) {
        return;
    }

    const char *path = json_string_value(activation);
    settings->relevance = ends_with(path, ".Sigmoid")    ? RELEVANCE_SIGMOID
                          : ends_with(path, ".Identity") ? RELEVANCE_RAW
                                                         : RELEVANCE_UNSUPPORTED;
}

static Status take_config(const json_t *config, const ClassifierSettings *model,
                          ClassifierSettings *settings)
{
    TRY(take_pad_token(config, settings));
    TRY(take_problem(config, settings));
    TRY(take_names(config, settings));

    /* Older versions of sentence-transformers keep the activation here. The later call wins. */
    take_relevance(json_field(config, "sbert_ce_default_activation_function"), settings);
    take_relevance(json_field(json_field(config, "sentence_transformers"), "activation_fn"),
                   settings);

    if (model != NULL && settings->names == NULL && settings->problem == PROBLEM_UNSPECIFIED) {
        settings->fault = model->fault;
        settings->names = json_incref(model->names);
        settings->problem = model->problem;
        settings->are_labels_inherited = true;
    }
    return success();
}

static bool asks_usual_question(const TextFiles *files, const json_t *config)
{
    const char *template = files->contents[TEXT_FILE_TEMPLATE].data;
    const json_t *prompt_name = json_field(config, "default_prompt_name");

    return template != NULL && strstr(template, USUAL_QUESTION) != NULL &&
           (prompt_name == NULL || json_field_is(json_field(config, "prompts"),
                                                 json_text(prompt_name).data, USUAL_INSTRUCTION));
}

static Status read_pair_format(const TextFiles *files, ClassifierSettings *settings)
{
    json_t *config = NULL;
    json_t *transformer = NULL;

    TRY(text_files_parse(files, TEXT_FILE_PROMPTS, &config));
    Status status = text_files_parse(files, TEXT_FILE_TRANSFORMER, &transformer);

    if (config != NULL) {
        bool is_cross_encoder = json_field_is(config, "model_type", "CrossEncoder");

        settings->has_own_question = is_cross_encoder && !asks_usual_question(files, config);
        settings->formats_pairs =
            is_cross_encoder &&
            (json_field(config, "default_prompt_name") != NULL ||
             json_field(json_field(transformer, "modality_config"), "message") != NULL);
        take_relevance(json_field(config, "activation_fn"), settings);
    }
    json_decref(config);
    json_decref(transformer);
    return status;
}

Status classifier_settings_read(const TextFiles *files, const ClassifierSettings *model,
                                ClassifierSettings *settings)
{
    json_t *config = NULL;

    /* An adapter without files of its own shares the model's settings. */
    *settings =
        (ClassifierSettings){.are_labels_inherited = model == NULL,
                             .pad_token = model != NULL ? model->pad_token : SIZE_MAX,
                             .formats_pairs = model != NULL && model->formats_pairs,
                             .has_own_question = model != NULL && model->has_own_question,
                             .relevance = model != NULL ? model->relevance : RELEVANCE_SIGMOID};
    TRY(text_files_parse(files, TEXT_FILE_MODEL_CONFIG, &config));

    Status status =
        status_within(text_file_name(TEXT_FILE_MODEL_CONFIG), take_config(config, model, settings));
    json_decref(config);
    if (!failed(status)) {
        status = read_pair_format(files, settings);
    }
    if (is_file_fault(status)) {
        settings->fault = status;
        return success();
    }
    return status;
}

void classifier_settings_free(ClassifierSettings *settings)
{
    json_decref(settings->names);
}

static bool has_real_names(const ClassifierSettings *settings)
{
    for (size_t index = 0; index < json_array_size(settings->names); index++) {
        if (!starts_with(json_text(json_array_get(settings->names, index)).data, "LABEL_")) {
            return true;
        }
    }
    return false;
}

void classifier_settings_hash(const ClassifierSettings *settings, Hash *hash)
{
    if (settings->relevance != RELEVANCE_SIGMOID) {
        hash_size(hash, settings->relevance);
    }
    if (settings->problem == PROBLEM_UNSPECIFIED && !has_real_names(settings)) {
        return;
    }
    hash_size(hash, settings->problem);
    hash_size(hash, settings->pad_token);
    for (size_t index = 0; index < json_array_size(settings->names); index++) {
        hash_string(hash, json_text(json_array_get(settings->names, index)).data);
    }
}

static ScoreFunction score_function(ProblemType problem, size_t label_count)
{
    if (problem == PROBLEM_REGRESSION) {
        return SCORE_IDENTITY;
    }
    return problem == PROBLEM_MULTI_LABEL || label_count == 1 ? SCORE_SIGMOID : SCORE_SOFTMAX;
}

Status classifier_labels(const ClassifierSettings *settings, size_t label_count, Labels *labels)
{
    TRY(settings->fault);

    if (settings->names == NULL || json_array_size(settings->names) == label_count) {
        *labels = (Labels){score_function(settings->problem, label_count), settings->names};
        return success();
    }
    if (settings->are_labels_inherited) {
        /* The model's labels describe the model's head, which the adapter has replaced. */
        *labels = (Labels){score_function(PROBLEM_UNSPECIFIED, label_count), NULL};
        return success();
    }
    return failure(STATUS_FAILED_PRECONDITION,
                   "config.json: 'id2label' names %zu labels, but the score head has %zu",
                   json_array_size(settings->names), label_count);
}

const char *label_name(const Labels *labels, size_t index, DefaultLabel *spare)
{
    if (labels->names != NULL) {
        return json_string_value(json_array_get(labels->names, index));
    }
    snprintf(spare->text, sizeof spare->text, "LABEL_%zu", index);
    return spare->text;
}

size_t classifier_scored_length(const ClassifierSettings *settings, const uint32_t *tokens,
                                size_t count)
{
    while (count > 1 && tokens[count - 1] == settings->pad_token) {
        count--;
    }
    return count;
}
