/* What marks reasoning and tool calls in one answer. Its grammar and its parser both follow this.
 */
#pragma once

#include "worker/text/call_format.h"
#include "worker/text/text_decoder.h"

enum {
    MAX_MARKERS = 8,
    MAX_OPENINGS = 2,
};

#define REASONING_START "<think>"
#define REASONING_END "</think>"

/* Fixed text of an answer. A marker that is a special token has MARKER_ESCAPE before it. */
typedef struct {
    char text[64];
} Phrase;

typedef enum {
    REASONING_IGNORED,  /* It stays in the text. */
    REASONING_POSSIBLE, /* The answer may start with it. */
    REASONING_OPEN,     /* The prompt has started it. */
} Reasoning;

/* Zeroed, the whole answer is text. */
typedef struct {
    const Vocabulary *vocabulary;
    uint32_t markers[MAX_MARKERS]; /* The special tokens in its phrases. */
    size_t marker_count;

    Reasoning reasoning;
    Phrase reasoning_start;
    Phrase reasoning_end;

    /* As in CallFormat. */
    Phrase openings[MAX_OPENINGS];
    size_t opening_count;
    Phrase middle;
    Phrase between;
    Phrase closing;

    Buffer names;    /* Of the tools that may be called, each with a NUL. */
    bool is_single;  /* There is at most one call. */
    bool lacks_text; /* If the answer has calls, no text comes before them. */
} ReplySyntax;

/* Both need the syntax's vocabulary. The first looks at how the prompt ends. */
Status reply_syntax_add_reasoning(ReplySyntax *syntax, const uint32_t *prompt, size_t count);
void reply_syntax_add_calls(ReplySyntax *syntax, const CallFormat *format);

/* The tool's name that follows `name`, or with NULL the first. NULL after the last. */
const char *reply_syntax_next_name(const ReplySyntax *syntax, const char *name);

void reply_syntax_free(ReplySyntax *syntax);
