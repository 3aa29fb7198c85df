/*
 * Where tokens are in their text, for `text_offset`. An offset counts characters, and is that of
 * the character which holds the token's first byte. So if three tokens spell the 日 of "a日b", the
 * five offsets are 0, 1, 1, 1 and 2.
 */
#pragma once

#include "worker/text/output/text_decoder.h"

/* For tokens that come one at a time. Start it with a decoder like the one that makes the text. */
typedef struct {
    TextDecoder decoder;
    size_t characters; /* How many come before what the decoder holds. */

    IdList list;       /* An offset for each token. Those from `characters` on may yet change. */
    size_t run_tokens; /* How many at its end are in the decoder's run of fallback tokens. */
} TokenOffsets;

Status offsets_push(TokenOffsets *offsets, uint32_t token);

/* Call after the last token. */
Status offsets_finish(TokenOffsets *offsets);

/* Forgets the first offsets, which must be final. */
void offsets_remove_front(TokenOffsets *offsets, size_t count);

/* Accepts a zeroed one. */
void offsets_free(TokenOffsets *offsets);

/* In the text that the tokens decode to, with special tokens spelled out. `list` starts empty. */
Status offsets_in_decoding(const Vocabulary *vocabulary, const uint32_t *tokens, size_t count,
                           IdList *list);

/* In the text that the tokens were encoded from. */
Status offsets_in_source(const Vocabulary *vocabulary, const uint32_t *tokens, size_t count,
                         Text source, IdList *list);
