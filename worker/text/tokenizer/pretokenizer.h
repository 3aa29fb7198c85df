/* Cuts text into the words that BPE sees, and spells them in the vocabulary's alphabet. */
#pragma once

#include "common/regex.h"
#include "worker/text/tokenizer/stages.h"

typedef enum {
    PREFIX_NEVER,
    PREFIX_FIRST, /* Only where the whole text starts. */
    PREFIX_ALWAYS,
} PrefixScheme;

/* The library's steps come down to these. */
typedef struct {
    enum {
        PRETOKENIZE_ISOLATE,      /* Each match of `regex` becomes a piece of its own. */
        PRETOKENIZE_KEEP_MATCHES, /* The same, and the text between them is dropped. */
        PRETOKENIZE_MARK_SPACES,  /* Spaces become `mark`, and one may be put in front. */
        PRETOKENIZE_CUT_AT_MARK,  /* A piece starts at each `mark`. */
        PRETOKENIZE_CUT_AFTER_MARK,
        PRETOKENIZE_SPELL_BYTES,
    } kind;
    Regex *regex;
    Buffer pattern; /* The source of `regex`. */
    Buffer mark;
    PrefixScheme prefix;
} PretokenizerStep;

/* Zeroed, it passes text through. */
typedef struct {
    PretokenizerStep steps[3 * MAX_STEPS];
    size_t count;
} Pretokenizer;

/* Free it whether or not this succeeds. */
Status pretokenizer_parse(const json_t *stage, Pretokenizer *pretokenizer);
void pretokenizer_free(Pretokenizer *pretokenizer);

Status pretokenizer_run(const Pretokenizer *pretokenizer, Piece piece, PieceSink words);
