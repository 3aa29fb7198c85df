#include "worker/text/reply_syntax.h"

#include <stdio.h>
#include <string.h>

enum {
    TAIL_TOKENS = 16 /* Enough for a marker that is spelled letter by letter, and some newlines. */
};

/* Notes the special token that is spelled so. False if there is none. */
static bool use_special_token(ReplySyntax *syntax, Text marker)
{
    const Vocabulary *vocabulary = syntax->vocabulary;

    for (size_t index = 0; index < vocabulary->added.count; index++) {
        uint32_t token = vocabulary->added_ids[index];

        if (vocabulary->added.tokens[index].special_size > 0 &&
            text_equals(vocabulary_spelling(vocabulary, token), marker)) {
            if (!ids_contain(syntax->markers, syntax->marker_count, token)) {
                syntax->markers[syntax->marker_count++] = token;
            }
            return true;
        }
    }
    return false;
}

static Phrase phrase_of(ReplySyntax *syntax, const char *words)
{
    Phrase phrase = {0};

    for (char *next = phrase.text; *words != '\0'; words++) {
        Text marker = marker_at(text_of(words));

        if (marker.size > 0 && use_special_token(syntax, marker)) {
            *next++ = MARKER_ESCAPE;
        }
        *next++ = *words;
    }
    return phrase;
}

Status reply_syntax_add_reasoning(ReplySyntax *syntax, const uint32_t *prompt, size_t count)
{
    size_t tail_count = smaller(count, TAIL_TOKENS);
    Buffer tail = {0};
    Status status = decode_tokens(syntax->vocabulary, prompt + count - tail_count, tail_count,
                                  SPECIAL_KEEP, &tail);

    while (!failed(status) && ends_with(tail.data, "\n")) {
        tail.data[--tail.size] = '\0';
    }

    /* A template that turns reasoning off writes an empty one. */
    if (!failed(status) && !ends_with(tail.data, REASONING_END)) {
        syntax->reasoning =
            ends_with(tail.data, REASONING_START) ? REASONING_OPEN : REASONING_POSSIBLE;
        syntax->reasoning_start = phrase_of(syntax, REASONING_START);
        syntax->reasoning_end = phrase_of(syntax, REASONING_END);
    }
    buffer_free(&tail);
    return status;
}

/* Joins three texts, less the bytes in `dropped` that the second has. */
static Phrase joined(ReplySyntax *syntax, const char *first, const char *second,
                     const char *dropped, const char *third)
{
    char words[sizeof(Phrase)];
    size_t size = (size_t)snprintf(words, sizeof words, "%s", first);

    for (; *second != '\0'; second++) {
        words[size] = *second;
        size += strchr(dropped, *second) == NULL;
    }
    snprintf(words + size, sizeof words - size, "%s", third);
    return phrase_of(syntax, words);
}

void reply_syntax_add_calls(ReplySyntax *syntax, const CallFormat *format)
{
    const Wrapping *wrapping = &format->wrappings[0];
    bool is_json = format->style == CALL_JSON;
    const char *start = is_json ? "{\"name\": \"" : format->before_name;
    const char *end = is_json ? "}" : format->after_arguments;
    const char *other = wrapping->between == NULL ? wrapping[1].opening : wrapping->opening;

    syntax->openings[syntax->opening_count++] = joined(syntax, "", wrapping->opening, "~", start);
    syntax->openings[syntax->opening_count++] = joined(syntax, "", other, "~ \n", start);
    syntax->middle = is_json ? joined(syntax, "\", \"", format->arguments_key, "", "\": ")
                             : phrase_of(syntax, format->after_name);
    syntax->closing = joined(syntax, end, wrapping->closing, "~", "");

    syntax->is_single |= wrapping->between == NULL;
    if (!syntax->is_single) {
        syntax->between = joined(syntax, end, wrapping->between, "~", start);
    }
}

const char *reply_syntax_next_name(const ReplySyntax *syntax, const char *name)
{
    size_t offset = name != NULL ? (size_t)(name - syntax->names.data) + strlen(name) + 1 : 0;

    return offset < syntax->names.size ? syntax->names.data + offset : NULL;
}

void reply_syntax_free(ReplySyntax *syntax)
{
    buffer_free(&syntax->names);
}
