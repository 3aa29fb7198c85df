/*
 * Where tokens are in their text, for `text_offset`. An offset counts characters, and is that of
 * the character which holds the token's first byte. So if three tokens spell the 日 of "a日b", the
 * five offsets are 0, 1, 1, 1 and 2.
 */
#pragma once

#include "worker/text/output/text_decoder.h"

/*
 * The offsets of tokens that arrive one at a time. Start with a zeroed struct whose `decoder` has
 * the same settings as the one that makes the answer's text.
 */
typedef struct {
    TextDecoder decoder;
    size_t characters; /* The characters that the decoder has given out so far. */

    IdList list;       /* Each token's offset. One at or past `characters` may yet change. */
    size_t run_tokens; /* How many of the last tokens are <0xNN> bytes that await decoding. */
} TokenOffsets;

Status offsets_push(TokenOffsets *offsets, uint32_t token);

/* Makes all offsets final. Call this after the last token. */
Status offsets_finish(TokenOffsets *offsets);

/* Forgets the first offsets, which must be final. */
void offsets_remove_front(TokenOffsets *offsets, size_t count);

/* Accepts a zeroed struct. */
void offsets_free(TokenOffsets *offsets);

/*
 * Finds the tokens' offsets in the text that they decode to, with special tokens spelled out.
 * `list` starts empty.
 */
Status offsets_in_decoding(const Vocabulary *vocabulary, const uint32_t *tokens, size_t count,
                           IdList *list);

/* Finds the tokens' offsets in `source`, the text that they were encoded from. */
Status offsets_in_source(const Vocabulary *vocabulary, const uint32_t *tokens, size_t count,
                         Text source, IdList *list);
