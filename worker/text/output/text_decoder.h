/*
 * Turns tokens into valid UTF-8, one at a time. Streamed and whole answers both come through here,
 * so they cannot differ.
 */
#pragma once

#include "common/buffer.h"
#include "worker/text/vocabulary.h"

typedef enum {
    SPECIAL_SKIP,
    SPECIAL_KEEP, /* Special tokens are spelled out, as in "<s>". */
} SpecialTokens;

/* This byte goes before a special token that is a marker. No UTF-8 text has it. */
#define MARKER_ESCAPE '\xFF'

typedef struct {
    const Vocabulary *vocabulary;
    SpecialTokens special_tokens;
    const uint32_t *markers; /* Special tokens that are always spelled out. */
    size_t marker_count;
    bool is_verbatim; /* Markers get no MARKER_ESCAPE, since no Reply parses the text. */
    Buffer held;      /* Bytes whose meaning depends on the next token. */
    bool holds_run;   /* The held bytes are a run of byte-fallback tokens. */
    bool strips_space;
} TextDecoder;

/* Starts decoding after the tokens of `context`. After text, a word keeps its leading space. */
TextDecoder text_decoder_start(const Vocabulary *vocabulary, const uint32_t *context, size_t count);
void text_decoder_free(TextDecoder *decoder);

/* Whether the token is a special token that this decoder leaves out. */
bool text_decoder_skips(const TextDecoder *decoder, uint32_t token);

/* These functions append only whole characters to `text`. */
Status text_decoder_push(TextDecoder *decoder, uint32_t token, Buffer *text);
Status text_decoder_finish(TextDecoder *decoder, Buffer *text);

/* Returns what text_decoder_finish would append, or an empty text if that is not valid UTF-8. */
Text text_decoder_peek(const TextDecoder *decoder);

Status decode_tokens(const Vocabulary *vocabulary, const uint32_t *tokens, size_t count,
                     SpecialTokens special_tokens, Buffer *text);
