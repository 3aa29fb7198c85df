#include "loader/heads/embedding_settings.h"

#include <stdio.h>
#include <string.h>

#include "common/json/json_hash.h"

/* Each mode has a name in `pooling_mode`, and a flag of its own in older files. */
static const struct {
    const char *name;
    const char *flag;
} pooling_modes[] = {
    [POOLING_LAST] = {"lasttoken", "pooling_mode_lasttoken"},
    [POOLING_FIRST] = {"cls", "pooling_mode_cls_token"},
    [POOLING_MEAN] = {"mean", "pooling_mode_mean_tokens"},
    [POOLING_WEIGHTED_MEAN] = {"weightedmean", "pooling_mode_weightedmean_tokens"},
    [POOLING_MEAN_SQRT_LENGTH] = {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    [POOLING_MAX] = {"max", "pooling_mode_max_tokens"},
};

/* The modules that are applied, in their order. The last is optional. */
static const struct {
    const char *class_name;
    const char *path;
} pipeline[] = {{"Transformer", ""}, {"Pooling", "1_Pooling"}, {"Normalize", "2_Normalize"}};

static const char only_pipeline[] =
    "the modules must be Transformer, Pooling and perhaps Normalize, in that order";
static const char only_one_mode[] =
    "use one of lasttoken, cls, mean, weightedmean, mean_sqrt_len_tokens and max";

/* Refuses a field that is set to anything but `value`. */
static Status require_value(const json_t *config, const char *name, const char *value)
{
    char remedy[80];

    if (json_field(config, name) == NULL || json_field_is(config, name, value)) {
        return success();
    }
    snprintf(remedy, sizeof remedy, "for embeddings it must be \"%s\"", value);
    return json_unsupported_field(config, name, remedy);
}

static bool is_pooling_flag(const char *name)
{
    for (size_t mode = 0; mode < COUNT_OF(pooling_modes); mode++) {
        if (strcmp(name, pooling_modes[mode].flag) == 0) {
            return true;
        }
    }
    return false;
}

/* A module's config holds its constructor's arguments, so any other field may change its result. */
static Status refuse_other_fields(json_t *config, const char *known)
{
    const char *name = NULL;
    json_t *value = NULL;

    json_object_foreach (config, name, value) {
        if (!json_is_unset(value) && !name_in(name, known) && !is_pooling_flag(name)) {
            return json_unsupported_field(config, name, "it would change the embeddings");
        }
    }
    return success();
}

/* The classes have moved between the library's packages, so only their last names are compared. */
static bool is_library_class(const char *type, const char *class_name)
{
    return starts_with(type, "sentence_transformers.") &&
           strcmp(strrchr(type, '.') + 1, class_name) == 0;
}

static Status check_module(const json_t *module, size_t index)
{
    if (!json_is_string(json_field(module, "type"))) {
        return json_wrong_field(module, "type", "the name of a module's class");
    }

    const char *type = json_text(json_field(module, "type")).data;
    if (index >= COUNT_OF(pipeline) || !is_library_class(type, pipeline[index].class_name)) {
        return failure(STATUS_UNIMPLEMENTED, "the module %.200s is not supported: %s", type,
                       only_pipeline);
    }
    return require_value(module, "path", pipeline[index].path);
}

static Status take_modules(json_t *modules, EmbeddingSettings *settings)
{
    size_t count = json_array_size(modules);

    for (size_t index = 0; index < count; index++) {
        TRY(check_module(json_array_get(modules, index), index));
    }
    if (count < 2) {
        return failure(STATUS_UNIMPLEMENTED, "there is no Pooling module: %s", only_pipeline);
    }
    settings->normalizes = count == COUNT_OF(pipeline);
    return success();
}

static Status take_named_mode(const json_t *config, EmbeddingSettings *settings)
{
    const json_t *field = json_field(config, "pooling_mode");
    Text name = json_text(json_array_size(field) == 1 ? json_array_get(field, 0) : field);

    for (PoolingMode mode = 0; mode < COUNT_OF(pooling_modes); mode++) {
        if (text_equals(name, text_of(pooling_modes[mode].name))) {
            settings->pooling = mode;
            return success();
        }
    }
    return json_unsupported_field(config, "pooling_mode", only_one_mode);
}

static Status take_flagged_mode(const json_t *config, EmbeddingSettings *settings)
{
    bool has_mode = false;

    settings->pooling = POOLING_MEAN;
    for (PoolingMode mode = 0; mode < COUNT_OF(pooling_modes); mode++) {
        bool is_set = false;

        TRY(json_get_bool(config, pooling_modes[mode].flag, &is_set));
        if (is_set && has_mode) {
            return failure(STATUS_UNIMPLEMENTED, "both '%s' and '%s' are set: %s",
                           pooling_modes[settings->pooling].flag, pooling_modes[mode].flag,
                           only_one_mode);
        }
        if (is_set) {
            settings->pooling = mode;
            has_mode = true;
        }
    }
    return success();
}

static Status take_pooling(json_t *config, EmbeddingSettings *settings)
{
    bool includes_prompt = true;

    TRY(refuse_other_fields(
        config, "pooling_mode include_prompt embedding_dimension word_embedding_dimension"));
    TRY(json_get_bool(config, "include_prompt", &includes_prompt));
    settings->skips_prompt = !includes_prompt;

    return json_field(config, "pooling_mode") != NULL ? take_named_mode(config, settings)
                                                      : take_flagged_mode(config, settings);
}

static Status check_normalize(json_t *config, EmbeddingSettings *settings)
{
    (void)settings;
    TRY(refuse_other_fields(config, "module_input_name module_output_name"));
    TRY(require_value(config, "module_input_name", "sentence_embedding"));
    return require_value(config, "module_output_name", "sentence_embedding");
}

/* Texts go through the entry "message" if there is one, and through "text" otherwise. */
static Status take_modalities(const json_t *modalities, EmbeddingSettings *settings)
{
    settings->wraps_in_chat = json_field(modalities, "message") != NULL;

    const char *name = settings->wraps_in_chat ? "message" : "text";
    const json_t *modality = json_field(modalities, name);
    if (modalities != NULL && !json_is_object(modality)) {
        return json_wrong_field(modalities, name, "an object");
    }
    TRY(require_value(modality, "method", "forward"));
    return require_value(modality, "method_output_name", "last_hidden_state");
}

static Status take_transformer(json_t *config, EmbeddingSettings *settings)
{
    TRY(refuse_other_fields(
        config, "max_seq_length transformer_task modality_config module_output_name unpad_inputs"));
    TRY(require_value(config, "transformer_task", "feature-extraction"));
    TRY(require_value(config, "module_output_name", "token_embeddings"));
    TRY(status_within("modality_config",
                      take_modalities(json_field(config, "modality_config"), settings)));
    return json_get_size(config, "max_seq_length", UINT32_MAX, &settings->max_tokens);
}

/* Newer versions keep max_seq_length in the tokenizer's config, where 1e30 means no limit. */
static Status take_tokenizer_limit(json_t *config, EmbeddingSettings *settings)
{
    json_as_index(json_field(config, "model_max_length"), UINT32_MAX, &settings->max_tokens);
    return success();
}

static Status check_prompts(const json_t *config)
{
    json_t *prompts = json_field(config, "prompts");
    const char *name = NULL;
    json_t *prompt = NULL;

    if (prompts != NULL && !json_is_object(prompts)) {
        return json_wrong_field(config, "prompts", "a map from names to texts");
    }
    json_object_foreach (prompts, name, prompt) {
        TRY(status_within("prompts", json_get_string(prompts, name, &(const char *){NULL})));
    }
    return success();
}

static Status take_prompts(json_t *config, EmbeddingSettings *settings)
{
    json_t *prompts = json_field(config, "prompts");
    const char *default_name = NULL;

    TRY(require_value(config, "model_type", "SentenceTransformer"));
    if (json_field(config, "truncate_dim") != NULL) {
        return json_unsupported_field(config, "truncate_dim",
                                      "remove it, and send 'dimensions' with each request");
    }
    TRY(check_prompts(config));
    TRY(json_get_string(config, "default_prompt_name", &default_name));

    json_t *default_prompt = default_name != NULL ? json_object_get(prompts, default_name) : NULL;
    if (default_name != NULL && default_prompt == NULL) {
        return json_wrong_field(config, "default_prompt_name", "one of 'prompts'");
    }

    embedding_settings_free(settings);
    settings->prompts = json_incref(prompts);
    settings->default_prompt = json_incref(default_prompt);
    return success();
}

/* Passes a file's JSON to `take`, if the file is there. Failures name the file. */
static Status take_file(const TextFiles *files, TextFile file,
                        Status (*take)(json_t *, EmbeddingSettings *), EmbeddingSettings *settings)
{
    json_t *parsed = NULL;

    if (!text_files_has(files, file)) {
        return success();
    }
    TRY(text_files_parse(files, file, &parsed));

    Status status = take(parsed, settings);
    json_decref(parsed);
    return status_within(text_file_name(file), status);
}

static Status take_files(const TextFiles *files, EmbeddingSettings *settings)
{
    if (text_files_has(files, TEXT_FILE_MODULES)) {
        TRY(take_file(files, TEXT_FILE_MODULES, take_modules, settings));
        if (!text_files_has(files, TEXT_FILE_POOLING)) {
            return failure(STATUS_INVALID_ARGUMENT, "%s lists a Pooling module, but %s is missing",
                           text_file_name(TEXT_FILE_MODULES), text_file_name(TEXT_FILE_POOLING));
        }
        TRY(take_file(files, TEXT_FILE_TOKENIZER_CONFIG, take_tokenizer_limit, settings));
    }
    TRY(take_file(files, TEXT_FILE_TRANSFORMER, take_transformer, settings));
    TRY(take_file(files, TEXT_FILE_POOLING, take_pooling, settings));
    TRY(take_file(files, TEXT_FILE_NORMALIZE, check_normalize, settings));
    return take_file(files, TEXT_FILE_PROMPTS, take_prompts, settings);
}

Status embedding_settings_read(const TextFiles *files, const EmbeddingSettings *model,
                               EmbeddingSettings *settings)
{
    bool inherits = model != NULL && !text_files_has(files, TEXT_FILE_MODULES);

    *settings = inherits ? *model : (EmbeddingSettings){.normalizes = true};
    json_incref(settings->prompts);
    json_incref(settings->default_prompt);

    Status status = take_files(files, settings);
    if (failed(status)) {
        settings->fault = status;
    }
    return status;
}

void embedding_settings_free(EmbeddingSettings *settings)
{
    json_decref(settings->prompts);
    json_decref(settings->default_prompt);
}

Status embedding_settings_hash(const EmbeddingSettings *settings, Hash *hash)
{
    hash_size(hash, failed(settings->fault));
    hash_string(hash, pooling_modes[settings->pooling].name);
    hash_size(hash, settings->normalizes);
    hash_size(hash, settings->max_tokens);
    hash_size(hash, settings->skips_prompt);
    hash_size(hash, settings->wraps_in_chat);
    hash_string(hash, json_text(settings->default_prompt).data);
    return json_object_size(settings->prompts) > 0
               ? json_hash(settings->prompts, JSON_SORT_KEYS, hash)
               : success();
}

static Status unknown_prompt(const EmbeddingSettings *settings, const char *wanted)
{
    char names[400] = "";
    const char *name = NULL;
    json_t *prompt = NULL;

    json_object_foreach (settings->prompts, name, prompt) {
        size_t size = strlen(names);
        snprintf(names + size, sizeof names - size, "%s'%s'", size > 0 ? ", " : "", name);
    }
    return status_about("prompt_name",
                        failure(STATUS_INVALID_ARGUMENT, "there is no prompt '%.200s'; %s gives %s",
                                wanted, text_file_name(TEXT_FILE_PROMPTS),
                                names[0] != '\0' ? names : "none, or is not there"));
}

Status embedding_prompt(const EmbeddingSettings *settings, const char *name, Text *prompt)
{
    if (name == NULL || name[0] == '\0') {
        *prompt = json_text(name == NULL ? settings->default_prompt : NULL);
        return success();
    }

    const json_t *found = json_object_get(settings->prompts, name);
    *prompt = json_text(found);
    return found != NULL ? success() : unknown_prompt(settings, name);
}
