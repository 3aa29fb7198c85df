/* How a model marks its reasoning, and how to find that reasoning in an answer. */
#pragma once

#include "worker/text/output/markers.h"
#include "worker/text/output/phrase.h"

typedef struct {
    const char *start;
    const char *end;
    const char *gap; /* The newlines that the family writes before its answer. */
} ReasoningFormat;

typedef enum {
    REASONING_NONE,     /* The whole text is the answer. */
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
 * if the cursor must wait for more text, or if its next byte is part of the reasoning.
 */
bool reasoning_advance(const Reasoning *reasoning, ReasoningStage *stage, Cursor *cursor);
