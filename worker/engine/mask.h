/* The tokens that may come next in an answer. */
#pragma once

#include "worker/engine/prompt.h"

/* Zeroed, it can be freed. */
typedef struct {
    Buffer bits; /* See sampling_check_mask. */
    const Prompt *prompt;
    size_t vocab_size;

    /* For a prompt with a constraint. */
    Guide *guide;
    Buffer allowed; /* The prompt's own list, as bits. */
} Mask;

/* Makes the mask of the first token. Free it whether or not this succeeds. */
Status mask_start(Mask *mask, const Prompt *prompt, size_t vocab_size);
void mask_free(Mask *mask);

/* `token` is the last of the answer's `length`. With a guide, this can take long. */
Status mask_advance(Mask *mask, uint32_t token, size_t length);
