/* How a model marks its reasoning, and how to find that reasoning in an answer. */
#pragma once

#include "worker/text/output/markers.h"
#include "worker/text/output/phrase.h"

typedef struct {
    const char *start;
    const char *end;
    const char *gap; /* The newlines that the family writes before its answer. */

    /* With thinking off, the family still writes an empty block, which is no part of the answer. */
    bool writes_empty_block;

    /* The family wants earlier reasoning back, but some of its templates read no field for it. */
    bool stays_in_history;

    bool has_channels; /* Reasoning is any number of Harmony's messages. See channels.h. */
} ReasoningFormat;

typedef enum {
    REASONING_NONE,     /* The text starts with the answer. */
    REASONING_POSSIBLE, /* The text may start with reasoning. */
    REASONING_OPEN,     /* The prompt has already opened the reasoning. */
} ReasoningMode;

/* A zeroed Reasoning means that the answer has none. */
typedef struct {
    ReasoningMode mode;
    const ReasoningFormat *format;

    /* Whether the template or the vocabulary has the markers. If not, <think> is assumed. */
    bool is_known;

    bool is_split; /* Whether the reasoning is returned apart from the answer's text. */

    /* The format's markers as phrases. reply_syntax_add_reasoning sets them. */
    Phrase start;
    Phrase end;
} Reasoning;

static inline bool reasoning_has_channels(const Reasoning *reasoning)
{
    return reasoning->format != NULL && reasoning->format->has_channels;
}

/* Returns the format whose markers a template's source has, or NULL. */
const ReasoningFormat *reasoning_format_of_template(Text source);

/*
 * Finds the format from the template's source or the vocabulary, and the mode from how the prompt
 * ends.
 */
Status reasoning_recognize(Text source, const Vocabulary *vocabulary, const uint32_t *prompt,
                           size_t count, Reasoning *reasoning);

typedef enum {
    BEFORE_REASONING,
    IN_REASONING,
    AFTER_REASONING,
    IN_ANSWER,
} ReasoningStage;

/*
 * Moves to a later stage if the text allows, and takes the markup that leads there. Returns false
 * if the cursor must wait for more text, or if its next byte is part of the reasoning. A format
 * with channels has channels_advance instead.
 */
bool reasoning_advance(const Reasoning *reasoning, ReasoningStage *stage, Cursor *cursor);

/* At the answer's start, takes a block of reasoning that is empty, if the family writes those. */
bool reasoning_take_empty_block(const Reasoning *reasoning, Cursor *cursor);
