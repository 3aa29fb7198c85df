/* The tokens that may come next in an answer. */
#pragma once

#include "worker/engine/generation/prompt.h"

/* The masks that a prompt's choices share: see sampling_check_mask. A zeroed one can be freed. */
typedef struct {
    Buffer first;   /* The mask of the first token. */
    Buffer allowed; /* The prompt's `allowed_tokens` as bits, or empty if it has none. */
    size_t vocab_size;
} PromptMasks;

/* This can take long if there is a constraint. Free the masks whether or not it succeeds. */
Status prompt_masks_create(const Prompt *prompt, size_t vocab_size, PromptMasks *masks);
void prompt_masks_free(PromptMasks *masks);

/* The bytes of one mask. */
size_t mask_size(size_t vocab_size);

/* One answer's mask. It allocates nothing before the first token. A zeroed one can be freed. */
typedef struct {
    Text bits;
    const Prompt *prompt;
    const PromptMasks *shared;

    /* These are used only if the prompt has a constraint. */
    Matcher *matcher;
    Buffer guided_bits;
    size_t ahead; /* The number of drafted tokens that the matcher has accepted. */
} Mask;

Mask mask_start(const Prompt *prompt, const PromptMasks *shared);
void mask_free(Mask *mask);

/*
 * Updates the mask of an answer that has got `count` more tokens, and now has `length`. The last of
 * them is `token`, and the others were drafted. With a matcher, this can take long.
 */
Status mask_advance(Mask *mask, uint32_t token, size_t count, size_t length);

/*
 * Advances over one more drafted token, which would make the answer `length` long. With a matcher,
 * the mask after that token is written to `bits`. Without one, the present mask still applies. If
 * no mask can be given, `can_go_on` is false and nothing has changed.
 */
Status mask_look_ahead(Mask *mask, uint32_t token, size_t length, Buffer *bits, bool *can_go_on);

/* The text that must come next, because the matcher allows nothing else. */
typedef struct {
    size_t size;    /* The bytes of that text. */
    bool has_token; /* Every allowed token lies within that text. */
    uint32_t token; /* The longest allowed token. */
} Forcing;

/* `bits` is the mask at the matcher's present position. Without a matcher, nothing is forced. */
Status mask_find_forcing(const Mask *mask, Text bits, Forcing *forcing);
