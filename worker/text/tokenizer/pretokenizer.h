/* Cuts text into the words that BPE sees, and spells them in the vocabulary's alphabet. */
#pragma once

#include "common/regex.h"
#include "worker/text/tokenizer/stages.h"

typedef enum {
    PREFIX_NEVER,
    PREFIX_FIRST, /* Only the piece that starts the whole text gets a prefix. */
    PREFIX_ALWAYS,
} PrefixScheme;

/* Every supported pre-tokenizer of `tokenizers` reduces to one to three of these steps. */
typedef struct {
    enum {
        PRETOKENIZE_ISOLATE,      /* Each match of `regex` becomes a piece of its own. */
        PRETOKENIZE_KEEP_MATCHES, /* Each match is a piece, and the rest is dropped. */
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

/* A zeroed Pretokenizer passes text through unchanged. */
typedef struct {
    PretokenizerStep steps[3 * MAX_STEPS];
    size_t count;
} Pretokenizer;

/* Parses the "pre_tokenizer" of tokenizer.json. Free `pretokenizer` even after a failure. */
Status pretokenizer_parse(const json_t *stage, Pretokenizer *pretokenizer);
void pretokenizer_free(Pretokenizer *pretokenizer);

Status pretokenizer_run(const Pretokenizer *pretokenizer, Piece piece, PieceSink words);
