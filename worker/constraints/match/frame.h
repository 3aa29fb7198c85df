/*
 * A frame says what a whole answer may be. It joins fixed text, free text and values, as a regular
 * expression joins characters. A frame lasts as long as its workspace, never changes, and may be
 * part of several others. These functions run under workspace_try, and copy the texts they get.
 *
 * In fixed text, MARKER_ESCAPE before a marker stands for that special token. Free text, patterns
 * and values never have special tokens.
 */
#pragma once

#include "worker/constraints/schema/schema.h"

typedef struct Frame Frame;

/* How a value is written. Values inside it are written the same way, unless it says otherwise. */
typedef enum {
    NOTATION_JSON,

    /*
     * Qwen's XML, for an object: any number of "<parameter=KEY>\nVALUE\n</parameter>\n". A string
     * stands there as it is, and any other value as JSON, or as True, False or None. The newline
     * before "</parameter>" may be missing; if there is one, it is not part of the value.
     */
    NOTATION_XML,

    /*
     * Gemma 4's: JSON with bare keys, and with strings that stand as they are between two <|"|>.
     * That quote is a special token in the first of these, and ordinary text in the second.
     */
    NOTATION_GEMMA,
    NOTATION_GEMMA_SPELLED,
} NotationKind;

const Frame *frame_text(Workspace *workspace, Text text);

/*
 * One of some texts, and then the frame that belongs to it. With NULL for `continuations`, nothing
 * belongs to them. This is much quicker to follow than frame_either.
 */
const Frame *frame_switch(Workspace *workspace, const Text *texts,
                          const Frame *const *continuations, size_t count);

/* Up to 12 characters of JSON's whitespace, or none. */
const Frame *frame_spaces(Workspace *workspace);

/* A match of a whole regular expression. */
const Frame *frame_pattern(Workspace *workspace, Text pattern);

/* The same for a pattern that has no caller's text in it, which is compiled once in a process. */
const Frame *frame_constant_pattern(Workspace *workspace, Text pattern);

/*
 * Any text in which a search does not find the regular expression `stop`; with an empty `stop`, any
 * text at all. What follows may start at any byte. So once a token completes `stop`, the answer
 * goes on only if what follows has begun, and has read that far.
 */
const Frame *frame_free_text(Workspace *workspace, Text stop);

/* A value, without whitespace around it. */
const Frame *frame_value(Workspace *workspace, const Schema *schema, NotationKind notation);

/*
 * A sentence of a grammar in EBNF or in Lark's syntax. It starts at a token's start, and ends the
 * answer. An answer has at most one grammar. Where it could start twice, the later start counts.
 */
const Frame *frame_grammar(Workspace *workspace, Text source);

const Frame *frame_sequence(Workspace *workspace, const Frame *const *parts, size_t count);
const Frame *frame_either(Workspace *workspace, const Frame *const *parts, size_t count);
const Frame *frame_optional(Workspace *workspace, const Frame *part);

/* The part once or more, with the separator between. The two together are never empty. */
const Frame *frame_repeat(Workspace *workspace, const Frame *part, const Frame *separator);

#define FRAME_PARTS(...)                 \
    (const Frame *const[]){__VA_ARGS__}, \
        sizeof((const Frame *const[]){__VA_ARGS__}) / sizeof(const Frame *)
#define FRAME_SEQUENCE(workspace, ...) frame_sequence(workspace, FRAME_PARTS(__VA_ARGS__))
#define FRAME_EITHER(workspace, ...) frame_either(workspace, FRAME_PARTS(__VA_ARGS__))
