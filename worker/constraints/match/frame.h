/*
 * A frame describes what a whole answer may be. It joins fixed text, free text and values of
 * schemas, as a regular expression joins characters. A frame lasts as long as its workspace, never
 * changes, and may be part of several others. These functions run under workspace_try, and copy the
 * texts that they are given.
 *
 * In fixed text, MARKER_ESCAPE before a marker's spelling stands for that special token (see
 * text/output/markers.h). Free text, patterns and values never contain special tokens, except for
 * the quotes of NOTATION_GEMMA.
 */
#pragma once

#include "worker/constraints/schema/schema.h"

typedef struct Frame Frame;

/* The syntax in which a value is written. Nested values use the same syntax, except in XML. */
typedef enum {
    NOTATION_JSON,

    /*
     * Qwen's XML writes an object as any number of "<parameter=KEY>\nVALUE\n</parameter>\n". A
     * string VALUE has no quotes or escapes. Any other VALUE is JSON, or True, False or None. The
     * newline before "</parameter>" may be missing; if there is one, it is not part of the value.
     */
    NOTATION_XML,

    /*
     * Gemma 4 writes JSON with unquoted keys, and with strings that stand unescaped between two
     * <|"|>. That quote is a special token in NOTATION_GEMMA, and ordinary text in
     * NOTATION_GEMMA_SPELLED.
     */
    NOTATION_GEMMA,
    NOTATION_GEMMA_SPELLED,
} NotationKind;

const Frame *frame_text(Workspace *workspace, Text text);

/*
 * Matches one of the texts, and then the continuation with the same index. `continuations` may be
 * NULL if nothing follows the texts. A switch is much quicker to match than frame_either.
 */
const Frame *frame_switch(Workspace *workspace, const Text *texts,
                          const Frame *const *continuations, size_t count);

/* Matches from 0 to MAX_WHITESPACE characters of JSON's whitespace. */
const Frame *frame_spaces(Workspace *workspace);

/* Matches the texts that a regular expression matches from start to end. */
const Frame *frame_pattern(Workspace *workspace, Text pattern);

/* Like frame_pattern, for a pattern with no text from a request. It is compiled once a process. */
const Frame *frame_constant_pattern(Workspace *workspace, Text pattern);

/*
 * Matches any text that does not contain a match of the regular expression `stop`. An empty `stop`
 * allows any text. The next frame may start at any byte. So a token that completes `stop` is
 * allowed only if the next frame has begun by then, and can read that far.
 */
const Frame *frame_free_text(Workspace *workspace, Text stop);

/* Matches a valid value of the schema, without whitespace around it. */
const Frame *frame_value(Workspace *workspace, const Schema *schema, NotationKind notation);

/*
 * Matches a sentence of a grammar in EBNF or in Lark's syntax. The sentence starts at a token
 * boundary, and ends the answer. An answer has at most one grammar. If the grammar could start at
 * two places, the later one is taken.
 */
const Frame *frame_grammar(Workspace *workspace, Text source);

const Frame *frame_sequence(Workspace *workspace, const Frame *const *parts, size_t count);
const Frame *frame_either(Workspace *workspace, const Frame *const *parts, size_t count);
const Frame *frame_optional(Workspace *workspace, const Frame *part);

/* Matches `part` once or more, with `separator` between. One of the two must never be empty. */
const Frame *frame_repeat(Workspace *workspace, const Frame *part, const Frame *separator);

#define FRAME_PARTS(...)                 \
    (const Frame *const[]){__VA_ARGS__}, \
        sizeof((const Frame *const[]){__VA_ARGS__}) / sizeof(const Frame *)
#define FRAME_SEQUENCE(workspace, ...) frame_sequence(workspace, FRAME_PARTS(__VA_ARGS__))
#define FRAME_EITHER(workspace, ...) frame_either(workspace, FRAME_PARTS(__VA_ARGS__))
