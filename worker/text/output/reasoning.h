/* How a model sets off its reasoning, and where in an answer that is. */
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
    REASONING_OPEN,     /* The prompt has started it. */
} ReasoningMode;

/* Zeroed, there is no reasoning. */
typedef struct {
    ReasoningMode mode;
    const ReasoningFormat *format;
    bool is_known; /* The template or the vocabulary has its markers. If not, they are <think>'s. */
    bool is_split; /* It is a part of its own, and does not stay in the text. */

    /* The format's, as reply_syntax_add_reasoning spells them. */
    Phrase start;
    Phrase end;
} Reasoning;

/* The format comes from the template's source or the vocabulary, the mode from the prompt's end. */
Status reasoning_recognize(Text source, const Vocabulary *vocabulary, const uint32_t *prompt,
                           size_t count, Reasoning *reasoning);

typedef enum {
    BEFORE_REASONING,
    IN_REASONING,
    AFTER_REASONING,
    IN_ANSWER,
} ReasoningStage;

/*
 * Moves to a later stage if the text allows, and takes the markup that leads there. False means
 * that the cursor must wait, or else that its next byte is reasoning.
 */
bool reasoning_advance(const Reasoning *reasoning, ReasoningStage *stage, Cursor *cursor);
