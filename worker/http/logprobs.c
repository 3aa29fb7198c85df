#include "worker/http/logprobs.h"

#include <stdio.h>
#include <string.h>

#include "common/utf8.h"
#include "loader/chat/characters.h"
#include "worker/http/json.h"

/* A piece of a character is written as OpenAI writes it: "bytes:\xe2\x80". */
static json_t *spell(const Vocabulary *vocabulary, uint32_t token)
{
    Text bytes = vocabulary_spelling(vocabulary, token);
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

static void set(json_t **object, Text key, json_t *value)
{
    if (json_object_setn_new(*object, key.data, key.size, value) != 0) {
        json_decref(*object);
        *object = NULL;
    }
}

static json_t *describe(const Vocabulary *vocabulary, TokenLogprob token)
{
    Text bytes = vocabulary_spelling(vocabulary, token.token);
    json_t *numbers = json_array();

    for (size_t index = 0; index < bytes.size; index++) {
        json_list_append(&numbers, json_integer((uint8_t)bytes.data[index]));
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
            json_list_append(&top_logprobs,
                             describe(logprobs->vocabulary, sampled->top_logprobs[rank]));
        }
        set(&entry, text_of("top_logprobs"), top_logprobs);
        json_list_append(&content, entry);
    }
    return json_pack("{so}", "content", content);
}

/* The likeliest tokens and `own`. Of two with one spelling, the likelier stays. */
static json_t *likeliest_by_spelling(const Logprobs *logprobs, const TokenLogprob *top,
                                     TokenLogprob own)
{
    json_t *object = json_object();

    for (size_t rank = 0; rank <= logprobs->top_count; rank++) {
        TokenLogprob token = rank < logprobs->top_count ? top[rank] : own;
        json_t *spelling = spell(logprobs->vocabulary, token.token);
        Text key = json_text(spelling);

        if (json_object_getn(object, key.data, key.size) == NULL) {
            set(&object, key, spelling != NULL ? json_real(token.logprob) : NULL);
        }
        json_decref(spelling);
    }
    return object;
}

/* The four lists of a completion's `logprobs`, which have an entry for each token. */
typedef struct {
    json_t *tokens;
    json_t *values;
    json_t *top;
    json_t *offsets;
} Columns;

/* `top` is NULL for a token that has no logprob. */
static void add_entry(Columns *columns, const Logprobs *logprobs, TokenLogprob own,
                      const TokenLogprob *top, size_t offset)
{
    json_list_append(&columns->tokens, spell(logprobs->vocabulary, own.token));
    json_list_append(&columns->values, top != NULL ? json_real(own.logprob) : json_null());
    json_list_append(&columns->top,
                     top != NULL ? likeliest_by_spelling(logprobs, top, own) : json_null());
    json_list_append(&columns->offsets, json_integer((json_int_t)offset));
}

static bool text_starts_with(Text text, Text start)
{
    return text.size >= start.size && memcmp(text.data, start.data, start.size) == 0;
}

/*
 * How many bytes at the start of `rest` a prompt's token stands for. The tokenizer may have added
 * what the text lacks: a special token such as BOS, or a space before a word.
 */
static size_t bytes_covered(const Vocabulary *vocabulary, uint32_t token, Text rest)
{
    Text bytes = vocabulary_spelling(vocabulary, token);

    if (text_starts_with(rest, bytes)) {
        return bytes.size;
    }
    if (vocabulary_entry(vocabulary, token).special_size > 0) {
        return 0;
    }
    return smaller(bytes.size - (bytes.data[0] == ' '), rest.size);
}

static void add_prompt(Columns *columns, const Logprobs *logprobs, const ScoredPrompt *prompt)
{
    Text rest = prompt->text;
    size_t offset = 0;

    for (size_t index = 0; index < prompt->count; index++) {
        size_t covered = bytes_covered(logprobs->vocabulary, prompt->tokens[index], rest);

        if (index == 0) {
            add_entry(columns, logprobs, (TokenLogprob){prompt->tokens[0]}, NULL, offset);
        } else {
            const Sampled *score = &prompt->scores[index - 1];
            add_entry(columns, logprobs, score->scored, score->top_logprobs, offset);
        }
        offset += count_characters((Text){rest.data, covered});
        rest = text_after(rest, covered);
    }
}

json_t *logprobs_for_text(const Logprobs *logprobs, const ScoredPrompt *echoed, size_t *offset)
{
    const Vocabulary *vocabulary = logprobs->vocabulary;
    Columns columns = {json_array(), json_array(), json_array(), json_array()};

    if (echoed != NULL) {
        add_prompt(&columns, logprobs, echoed);
        *offset += count_characters(echoed->text);
    }

    for (size_t index = 0; index < logprobs->count; index++) {
        const Sampled *sampled = &logprobs->tokens[index];

        add_entry(&columns, logprobs, (TokenLogprob){sampled->token, sampled->logprob},
                  sampled->top_logprobs, *offset);

        /* A special token is spelled out here, but is no part of the answer's text. */
        if (vocabulary_entry(vocabulary, sampled->token).size > 0) {
            *offset += count_characters(vocabulary_spelling(vocabulary, sampled->token));
        }
    }
    return json_pack("{so so so so}", "tokens", columns.tokens, "token_logprobs", columns.values,
                     "top_logprobs", columns.top, "text_offset", columns.offsets);
}

static void set_ranked(json_t **object, const Vocabulary *vocabulary, TokenLogprob token,
                       size_t rank)
{
    char id[16];

    snprintf(id, sizeof id, "%u", token.token);
    set(object, text_of(id),
        json_pack("{sf sI so}", "logprob", (double)token.logprob, "rank", (json_int_t)rank,
                  "decoded_token", spell(vocabulary, token.token)));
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
