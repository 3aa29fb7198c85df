#include "worker/http/logprobs.h"

#include <stdio.h>

#include "common/utf8.h"
#include "worker/http/server/json_bodies.h"

/* OpenAI writes a piece of a character as "\xe2\x80": bare in a chat, and elsewhere after this. */
#define BYTES_PREFIX "bytes:"

static json_t *spell(const Vocabulary *vocabulary, uint32_t token, const char *prefix)
{
    Text bytes = vocabulary_spelling(vocabulary, token);
    Buffer escaped = {0};

    if (utf8_valid_prefix(bytes.data, bytes.size) == bytes.size) {
        return json_stringn(bytes.data, bytes.size);
    }

    Status status = buffer_append(&escaped, prefix, text_of(prefix).size);
    for (size_t index = 0; index < bytes.size && !failed(status); index++) {
        char escape[sizeof "\\x00"];

        snprintf(escape, sizeof escape, "\\x%02x", (uint8_t)bytes.data[index]);
        status = buffer_append(&escaped, escape, sizeof escape - 1);
    }

    json_t *string = failed(status) ? NULL : json_string(escaped.data);
    buffer_free(&escaped);
    return string;
}

static json_t *describe(const Vocabulary *vocabulary, TokenLogprob token)
{
    Text bytes = vocabulary_spelling(vocabulary, token.token);
    json_t *numbers = json_array();

    for (size_t index = 0; index < bytes.size; index++) {
        json_list_append(&numbers, json_integer((uint8_t)bytes.data[index]));
    }
    return json_pack("{so sf so}", "token", spell(vocabulary, token.token, ""), "logprob",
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
            json_list_append(&top_logprobs,
                             describe(logprobs->vocabulary, sampled->top_logprobs[rank]));
        }
        json_object_put(&entry, text_of("top_logprobs"), top_logprobs);
        json_list_append(&content, entry);
    }
    return json_pack("{so sn}", "content", content, "refusal");
}

/* The likeliest tokens and `own`. Of two with one spelling, the likelier stays. */
static json_t *likeliest_by_spelling(const Logprobs *logprobs, const TokenLogprob *top,
                                     TokenLogprob own)
{
    json_t *object = json_object();

    for (size_t rank = 0; rank <= logprobs->top_count; rank++) {
        TokenLogprob token = rank < logprobs->top_count ? top[rank] : own;
        json_t *spelling = spell(logprobs->vocabulary, token.token, BYTES_PREFIX);
        Text key = json_text(spelling);

        if (json_object_getn(object, key.data, key.size) == NULL) {
            json_object_put(&object, key, spelling != NULL ? json_real(token.logprob) : NULL);
        }
        json_decref(spelling);
    }
    return object;
}

LogprobColumns logprob_columns_start(void)
{
    return (LogprobColumns){json_array(), json_array(), json_array(), json_array()};
}

json_t *logprob_columns_finish(LogprobColumns columns)
{
    return json_pack("{so so so so}", "tokens", columns.tokens, "token_logprobs", columns.values,
                     "top_logprobs", columns.top, "text_offset", columns.offsets);
}

/* `top` is NULL for a token that has no logprob. */
static void add_entry(LogprobColumns *columns, const Logprobs *logprobs, TokenLogprob own,
                      const TokenLogprob *top, size_t offset)
{
    json_list_append(&columns->tokens, spell(logprobs->vocabulary, own.token, BYTES_PREFIX));
    json_list_append(&columns->values, top != NULL ? json_real(own.logprob) : json_null());
    json_list_append(&columns->top,
                     top != NULL ? likeliest_by_spelling(logprobs, top, own) : json_null());
    json_list_append(&columns->offsets, json_integer((json_int_t)offset));
}

void logprob_columns_add(LogprobColumns *columns, const Logprobs *logprobs, size_t index,
                         size_t offset)
{
    const Sampled *sampled = &logprobs->tokens[index];

    add_entry(columns, logprobs, (TokenLogprob){sampled->token, sampled->logprob},
              sampled->top_logprobs, offset);
}

void logprob_columns_add_prompt(LogprobColumns *columns, const Logprobs *logprobs,
                                const ScoredPrompt *prompt, const uint32_t *offsets)
{
    add_entry(columns, logprobs, (TokenLogprob){prompt->tokens[0]}, NULL, offsets[0]);

    for (size_t index = 1; index < prompt->count; index++) {
        const Sampled *score = &prompt->scores[index - 1];
        add_entry(columns, logprobs, score->scored, score->top_logprobs, offsets[index]);
    }
}

static void set_ranked(json_t **object, const Vocabulary *vocabulary, TokenLogprob token,
                       size_t rank)
{
    char id[16];

    snprintf(id, sizeof id, "%u", token.token);
    json_object_put(object, text_of(id),
                    json_pack("{sf sI so}", "logprob", (double)token.logprob, "rank",
                              (json_int_t)rank, "decoded_token",
                              spell(vocabulary, token.token, BYTES_PREFIX)));
}

json_t *logprobs_for_prompt(const Vocabulary *vocabulary, const ScoredPrompt *prompt,
                            size_t top_count)
{
    json_t *list = json_pack("[n]");

    for (size_t index = 0; index + 1 < prompt->count; index++) {
        const Sampled *score = &prompt->scores[index];
        json_t *by_id = json_object();

        /* The prompt's own token comes first, where clients look for it. */
        set_ranked(&by_id, vocabulary, score->scored, score->scored_rank);
        for (size_t place = 0; place < top_count; place++) {
            set_ranked(&by_id, vocabulary, score->top_logprobs[place], place + 1);
        }
        json_list_append(&list, by_id);
    }
    return list;
}
