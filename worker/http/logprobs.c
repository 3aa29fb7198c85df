#include "worker/http/logprobs.h"

#include <stdio.h>

#include "common/utf8.h"
#include "loader/chat/characters.h"

/* A special token is spelled out here, though it is no part of the text. */
static Text bytes_of(const Vocabulary *vocabulary, uint32_t token)
{
    if (token >= vocabulary->count) {
        return text_of("");
    }

    const TokenBytes *entry = &vocabulary->tokens[token];
    return (Text){vocabulary->bytes + entry->offset, entry->size + entry->special_size};
}

/* A piece of a character is written as OpenAI writes it: "bytes:\xe2\x80". */
static json_t *spell(const Vocabulary *vocabulary, uint32_t token)
{
    Text bytes = bytes_of(vocabulary, token);
    char escaped[512] = "bytes:";
    size_t size = text_of(escaped).size;

    if (utf8_valid_prefix(bytes.data, bytes.size) == bytes.size) {
        return json_stringn(bytes.data, bytes.size);
    }
    for (size_t index = 0; index < bytes.size && size + 5 <= sizeof escaped; index++, size += 4) {
        snprintf(escaped + size, 5, "\\x%02x", (uint8_t)bytes.data[index]);
    }
    return json_string(escaped);
}

/* Takes the item. A list that loses one becomes NULL, which fails whatever it is put in. */
static void append(json_t **list, json_t *item)
{
    if (json_array_append_new(*list, item) != 0) {
        json_decref(*list);
        *list = NULL;
    }
}

static void set(json_t **object, Text key, json_t *value)
{
    if (json_object_setn_new(*object, key.data, key.size, value) != 0) {
        json_decref(*object);
        *object = NULL;
    }
}

static json_t *describe(const Vocabulary *vocabulary, TokenLogprob token)
{
    Text bytes = bytes_of(vocabulary, token.token);
    json_t *numbers = json_array();

    for (size_t index = 0; index < bytes.size; index++) {
        append(&numbers, json_integer((uint8_t)bytes.data[index]));
    }
    return json_pack("{so sf so}", "token", spell(vocabulary, token.token), "logprob",
                     (double)token.logprob, "bytes", numbers);
}

json_t *logprobs_for_chat(const Logprobs *logprobs)
{
    json_t *content = json_array();

    for (size_t index = 0; index < logprobs->count; index++) {
        const Sampled *sampled = &logprobs->tokens[index];
        json_t *entry =
            describe(logprobs->vocabulary, (TokenLogprob){sampled->token, sampled->logprob});
        json_t *top_logprobs = json_array();

        for (size_t rank = 0; rank < logprobs->top_count; rank++) {
            append(&top_logprobs, describe(logprobs->vocabulary, sampled->top_logprobs[rank]));
        }
        set(&entry, text_of("top_logprobs"), top_logprobs);
        append(&content, entry);
    }
    return json_pack("{so}", "content", content);
}

/* The alternatives and the token itself. Of two with one spelling, the likelier stays. */
static json_t *likeliest_by_spelling(const Logprobs *logprobs, const Sampled *sampled)
{
    json_t *object = json_object();

    for (size_t rank = 0; rank <= logprobs->top_count; rank++) {
        TokenLogprob token = rank < logprobs->top_count
                                 ? sampled->top_logprobs[rank]
                                 : (TokenLogprob){sampled->token, sampled->logprob};
        json_t *spelling = spell(logprobs->vocabulary, token.token);
        Text key = json_text(spelling);

        if (json_object_getn(object, key.data, key.size) == NULL) {
            set(&object, key, spelling != NULL ? json_real(token.logprob) : NULL);
        }
        json_decref(spelling);
    }
    return object;
}

json_t *logprobs_for_text(const Logprobs *logprobs, size_t *offset)
{
    const Vocabulary *vocabulary = logprobs->vocabulary;
    json_t *tokens = json_array();
    json_t *values = json_array();
    json_t *top_logprobs = json_array();
    json_t *offsets = json_array();

    for (size_t index = 0; index < logprobs->count; index++) {
        const Sampled *sampled = &logprobs->tokens[index];

        append(&tokens, spell(vocabulary, sampled->token));
        append(&values, json_real(sampled->logprob));
        append(&top_logprobs, likeliest_by_spelling(logprobs, sampled));
        append(&offsets, json_integer((json_int_t)*offset));
        if (sampled->token < vocabulary->count && vocabulary->tokens[sampled->token].size > 0) {
            *offset += count_characters(bytes_of(vocabulary, sampled->token));
        }
    }
    return json_pack("{so so so so}", "tokens", tokens, "token_logprobs", values, "top_logprobs",
                     top_logprobs, "text_offset", offsets);
}
