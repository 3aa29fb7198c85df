#include "worker/text/tokenizer/config.h"

#include <stdio.h>
#include <stdlib.h>

#include "worker/text/tokenizer/added_tokens.h"

static const char *const standard_roles[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                             "pad_token", "cls_token", "mask_token"};

/* A tokenizer class that transformers rebuilds from the vocabulary, and its default tokens. */
typedef struct {
    const char *names;
    const char *defaults[5][2];
} TokenizerClass;

static const TokenizerClass rebuilt_classes[] = {
    {"LlamaTokenizer LlamaTokenizerFast",
     {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}}},
    {"Qwen2Tokenizer Qwen2TokenizerFast",
     {{"eos_token", "<|endoftext|>"},
      {"unk_token", "<|endoftext|>"},
      {"pad_token", "<|endoftext|>"}}},
    {"GPT2Tokenizer GPT2TokenizerFast",
     {{"bos_token", "<|endoftext|>"},
      {"eos_token", "<|endoftext|>"},
      {"unk_token", "<|endoftext|>"}}},
    {"GemmaTokenizer GemmaTokenizerFast",
     {{"bos_token", "<bos>"},
      {"eos_token", "<eos>"},
      {"unk_token", "<unk>"},
      {"pad_token", "<pad>"},
      {"mask_token", "<mask>"}}},
};

Decimal digits_of(size_t id)
{
    Decimal decimal;

    snprintf(decimal.text, sizeof decimal.text, "%zu", id);
    return decimal;
}

Text token_content(const json_t *token)
{
    return json_text(json_is_object(token) ? json_field(token, "content") : token);
}

Status token_check(const json_t *token)
{
    static const char *const flags[] = {"single_word", "lstrip", "rstrip", "special", "normalized"};
    size_t size = token_content(token).size;

    if (size == 0 || size > MAX_ADDED_TOKEN_SIZE) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "a token's 'content' must be a string of 1 to %d bytes",
                       MAX_ADDED_TOKEN_SIZE);
    }
    for (size_t index = 0; index < COUNT_OF(flags); index++) {
        TRY(json_get_bool(token, flags[index], &(bool){false}));
    }
    return success();
}

static Status put(json_t *object, const char *key, json_t *value)
{
    return json_object_set_new(object, key, value) == 0 ? success()
                                                        : out_of_memory("the special tokens");
}

static Status take_class(const json_t *fields, TokenizerConfig *config)
{
    const char *name = json_text(json_field(fields, "tokenizer_class")).data;

    for (size_t index = 0; index < COUNT_OF(rebuilt_classes); index++) {
        const TokenizerClass *class = &rebuilt_classes[index];
        if (!name_in(name, class->names)) {
            continue;
        }

        config->rebuilds_added_tokens = true;
        for (size_t role = 0; role < COUNT_OF(class->defaults) && class->defaults[role][0] != NULL;
             role++) {
            TRY(put(config->named, class->defaults[role][0],
                    json_string(class->defaults[role][1])));
        }
    }
    return success();
}

static Status take_named(const char *role, json_t *token, TokenizerConfig *config)
{
    if (json_is_unset(token)) {
        return put(config->named, role, json_null());
    }
    TRY(status_within(role, token_check(token)));
    return put(config->named, role, json_incref(token));
}

/* Reads the extra special tokens, which are a list of tokens or an object that names more roles. */
static Status take_extra(json_t *extra, TokenizerConfig *config)
{
    const char *role = NULL;
    json_t *token = NULL;

    json_object_foreach (extra, role, token) {
        TRY(take_named(role, token, config));
    }
    for (size_t index = 0; index < json_array_size(extra); index++) {
        TRY(token_check(json_array_get(extra, index)));
    }
    return !json_is_array(extra) || json_array_extend(config->unnamed, extra) == 0
               ? success()
               : out_of_memory("the special tokens");
}

static bool is_standard_role(const char *name)
{
    for (size_t index = 0; index < COUNT_OF(standard_roles); index++) {
        if (name_in(name, standard_roles[index])) {
            return true;
        }
    }
    return false;
}

static Status take_special_tokens(json_t *fields, TokenizerConfig *config)
{
    const char *name = NULL;
    json_t *value = NULL;

    json_object_foreach (fields, name, value) {
        /* Settings such as "add_bos_token" end in the same word, but have no spelling. */
        bool is_own_role = ends_with(name, "_token") && token_content(value).size > 0;

        if (is_standard_role(name) || is_own_role) {
            TRY(take_named(name, value, config));
        } else if (name_in(name, "extra_special_tokens additional_special_tokens")) {
            TRY(status_within(name, take_extra(value, config)));
        }
    }
    return success();
}

static Status declare(TokenizerConfig *config, size_t id, json_t *token)
{
    return put(config->declared, digits_of(id).text, token);
}

static Status take_decoder(json_t *decoder, TokenizerConfig *config)
{
    const char *key = NULL;
    json_t *token = NULL;

    json_object_foreach (decoder, key, token) {
        char *end = NULL;
        size_t id = strtoul(key, &end, 10);

        if (end == key || *end != '\0' || id > MAX_TOKEN_ID || !json_is_object(token)) {
            return json_wrong_field(decoder, key, "a token, under its id");
        }
        TRY(status_within(key, token_check(token)));
        TRY(declare(config, id, json_incref(token)));
    }
    return success();
}

static Status take_config(json_t *fields, TokenizerConfig *config)
{
    json_t *decoder = json_field(fields, "added_tokens_decoder");

    if (decoder != NULL && !json_is_object(decoder)) {
        return json_wrong_field(fields, "added_tokens_decoder", "a map from ids to tokens");
    }
    config->is_legacy = decoder == NULL;

    TRY(take_class(fields, config));
    TRY(take_special_tokens(fields, config));
    return status_within("added_tokens_decoder", take_decoder(decoder, config));
}

/* Reads added_tokens.json. That file has no flags: only the other two say what is special. */
static Status take_added_tokens(json_t *ids, TokenizerConfig *config)
{
    const char *content = NULL;
    json_t *value = NULL;

    json_object_foreach (ids, content, value) {
        size_t id = 0;
        if (!json_as_index(value, MAX_TOKEN_ID, &id)) {
            return json_wrong_field(ids, content, "a token id");
        }

        json_t *token = json_pack("{ss}", "content", content);
        TRY(declare(config, id, token));
        TRY(token_check(token));
    }
    return success();
}

/* Tokens that are new get their ids in this order: the standard roles, and then the others. */
static Status order_roles(TokenizerConfig *config)
{
    json_t *ordered = json_object();
    bool is_whole = ordered != NULL;

    for (size_t index = 0; index < COUNT_OF(standard_roles) && is_whole; index++) {
        json_t *token = json_object_get(config->named, standard_roles[index]);

        is_whole = token == NULL || json_object_set(ordered, standard_roles[index], token) == 0;
    }
    is_whole = is_whole && json_object_update(ordered, config->named) == 0;

    json_decref(config->named);
    config->named = ordered;
    return is_whole ? success() : out_of_memory("the special tokens");
}

Status tokenizer_config_parse(const TokenizerConfigFiles *files, TokenizerConfig *config)
{
    *config = (TokenizerConfig){json_object(), json_array(), json_object()};
    if (config->named == NULL || config->unnamed == NULL || config->declared == NULL) {
        return out_of_memory("the special tokens");
    }

    TRY(status_within("tokenizer_config.json", take_config(files->tokenizer_config, config)));
    if (config->is_legacy) {
        TRY(status_within("special_tokens_map.json",
                          take_special_tokens(files->special_tokens_map, config)));
        TRY(status_within("added_tokens.json", take_added_tokens(files->added_tokens, config)));
    }
    return order_roles(config);
}

void tokenizer_config_free(TokenizerConfig *config)
{
    json_decref(config->named);
    json_decref(config->unnamed);
    json_decref(config->declared);
    *config = (TokenizerConfig){0};
}
