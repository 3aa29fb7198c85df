/* Markers are the words that set off reasoning and tool calls. A marker may be a special token. */
#pragma once

#include "worker/text/vocabulary.h"

/* Harmony's markers. See channels.h. */
#define HARMONY_START "<|start|>"
#define HARMONY_CHANNEL "<|channel|>"
#define HARMONY_CONSTRAIN "<|constrain|>"
#define HARMONY_MESSAGE "<|message|>"
#define HARMONY_END "<|end|>"

/* Returns the marker that `text` starts with, or an empty text. */
Text marker_at(Text text);

/* Finds the added token that has this spelling, whether or not it is special. */
bool marker_find_token(Text marker, const Vocabulary *vocabulary, uint32_t *token);

/*
 * Whether the marker is in a template's source, or is a token of `vocabulary`, which may be NULL.
 */
bool marker_is_known(Text marker, Text source, const Vocabulary *vocabulary);

/* Whether a template writes Harmony's channels. The vocabulary alone does not show that. */
static inline bool template_has_channels(Text source)
{
    return marker_is_known(text_of(HARMONY_CHANNEL), source, NULL);
}

enum {
    /*
     * The longest run of whitespace that a constraint allows between JSON's tokens or around
     * markers. Without a limit, a model could write whitespace until its tokens ran out.
     */
    MAX_WHITESPACE = 12
};

static inline bool is_json_space(char byte)
{
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

static inline Text text_after_spaces(Text text)
{
    while (text.size > 0 && is_json_space(text.data[0])) {
        text = text_after(text, 1);
    }
    return text;
}

static inline Text text_before_spaces(Text text)
{
    while (text.size > 0 && is_json_space(text.data[text.size - 1])) {
        text.size--;
    }
    return text;
}
