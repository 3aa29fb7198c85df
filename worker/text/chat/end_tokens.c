#include "worker/text/chat/end_tokens.h"

#include "worker/text/output/markers.h"

enum {
    MAX_END_TOKENS = 64
};

Status end_tokens_add(IdList *list, const uint32_t *ids, size_t count)
{
    for (size_t index = 0; index < count; index++) {
        if (!ids_contain(list->items, list->count, ids[index])) {
            TRY(id_list_push(list, ids[index]));
        }
    }
    return success();
}

static Status parse_ids(const json_t *config, IdList *list)
{
    const json_t *field = json_field(config, "eos_token_id");
    size_t count = json_is_array(field) ? json_array_size(field) : field != NULL;

    for (size_t index = 0; index < count; index++) {
        size_t token = 0;
        if (!json_as_index(json_is_array(field) ? json_array_get(field, index) : field, UINT32_MAX,
                           &token)) {
            return json_wrong_field(config, "eos_token_id", "a token id or a list of them");
        }

        TRY(end_tokens_add(list, &(uint32_t){(uint32_t)token}, 1));
        if (list->count > MAX_END_TOKENS) {
            return failure(STATUS_UNIMPLEMENTED, "'eos_token_id' has over %d ids", MAX_END_TOKENS);
        }
    }
    return success();
}

/* A multimodal model's config, such as Qwen3.5's, may name them only for its text part. */
Status end_tokens_parse(const json_t *config, IdList *list)
{
    bool has_own = json_field(config, "eos_token_id") != NULL;

    return parse_ids(has_own ? config : json_field(config, "text_config"), list);
}

static Status add_file(const TextFiles *files, TextFile file, IdList *list, bool *names_some)
{
    json_t *config = NULL;

    TRY(text_files_parse(files, file, &config));
    Status status = end_tokens_parse(config, list);

    *names_some = !failed(status) && !json_is_unset(json_field(config, "eos_token_id"));
    json_decref(config);
    return status_within(text_file_name(file), status);
}

Status end_tokens_read(const TextFiles *files, EndTokens *end_tokens)
{
    TRY(add_file(files, TEXT_FILE_MODEL_CONFIG, &end_tokens->ids, &(bool){false}));
    return add_file(files, TEXT_FILE_GENERATION_CONFIG, &end_tokens->ids, &end_tokens->is_complete);
}

static Status add_marker(const char *marker, const Vocabulary *vocabulary, IdList *list)
{
    uint32_t token = 0;
    bool is_token = marker_find_token(text_of(marker), vocabulary, &token);

    return end_tokens_add(list, &token, is_token);
}

static void remove_marker(const char *marker, const Vocabulary *vocabulary, IdList *list)
{
    uint32_t token = 0;
    bool is_token = marker_find_token(text_of(marker), vocabulary, &token);
    size_t kept = 0;

    for (size_t index = 0; index < list->count; index++) {
        if (!is_token || list->items[index] != token) {
            list->items[kept++] = list->items[index];
        }
    }
    list->count = kept;
}

Status end_tokens_follow_template(Text source, const Vocabulary *vocabulary, IdList *list)
{
    if (template_has_channels(source)) {
        remove_marker(HARMONY_END, vocabulary, list); /* It ends the reasoning too. */
        TRY(add_marker("<|return|>", vocabulary, list));
        return add_marker("<|call|>", vocabulary, list);
    }

    /* After its calls, Gemma 4 does not end its turn, but opens their results. */
    if (marker_is_known(text_of("<|tool_response>"), source, NULL)) {
        TRY(add_marker("<turn|>", vocabulary, list));
        return add_marker("<|tool_response>", vocabulary, list);
    }
    return success();
}
