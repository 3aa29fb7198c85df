/* The tokens that may come next in an answer. */
#pragma once

#include "worker/engine/generation/prompt.h"

/* The masks that a prompt's choices share. See sampling_check_mask. Zeroed, they can be freed. */
typedef struct {
    Buffer first;   /* The mask of the first token. */
    Buffer allowed; /* The prompt's own list, as bits. Empty if it has none. */
    size_t vocab_size;
} PromptMasks;

/* With a constraint, this can take long. Free them whether or not it succeeds. */
Status prompt_masks_create(const Prompt *prompt, size_t vocab_size, PromptMasks *masks);
void prompt_masks_free(PromptMasks *masks);

/* The bytes of one mask. */
size_t mask_size(size_t vocab_size);

/* One answer's mask. It allocates nothing before the first token. Zeroed, it can be freed. */
typedef struct {
    Text bits;
    const Prompt *prompt;
    const PromptMasks *shared;

    /* For a prompt with a constraint. */
    Matcher *matcher;
    Buffer guided_bits;
    size_t ahead; /* Drafted tokens that the matcher has taken. */
} Mask;

Mask mask_start(const Prompt *prompt, const PromptMasks *shared);
void mask_free(Mask *mask);

/*
 * The answer has got `count` more tokens, and now has `length`. The last is `token`, and the others
 * were drafted. With a matcher, this can take long.
 */
Status mask_advance(Mask *mask, uint32_t token, size_t count, size_t length);

/*
 * Looks past one more drafted token, which would make the answer `length` long. With a matcher, the
 * mask that follows it is written to `bits`; without, it is the present one. If there is no such
 * mask, `can_go_on` is false and nothing has changed.
 */
Status mask_look_ahead(Mask *mask, uint32_t token, size_t length, Buffer *bits, bool *can_go_on);

/* What the matcher leaves no choice about. */
typedef struct {
    size_t size;    /* In bytes. */
    bool has_token; /* No token that may come next reaches past those bytes. */
    uint32_t token; /* The longest of them. */
} Forcing;

/* `bits` is the mask of where the matcher stands. Without a matcher, nothing is forced. */
Status mask_find_forcing(const Mask *mask, Text bits, Forcing *forcing);
