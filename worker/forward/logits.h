/* Copies the logits that a back end has returned to a caller, in the forms that it asks for. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/status.h"

enum {
    MAX_TOP_LOGITS = 1024
};

/* A caller's room for the logits of one row's outputs. A form that is not wanted is zeroed. */
typedef struct {
    float *f32;     /* [outputs, vocab] */
    uint16_t *bf16; /* [outputs, vocab], rounded to nearest with ties to even. */

    /* Each output's highest logits, from the highest down. Of equal ones the lower id is first. */
    size_t top_count;
    uint32_t *top_tokens; /* [outputs, top_count] */
    float *top_logits;    /* [outputs, top_count] */
} LogitsTarget;

static inline bool logits_are_wanted(const LogitsTarget *target)
{
    return target->f32 != NULL || target->bf16 != NULL || target->top_count > 0;
}

/* Fails unless so many of an output's highest logits can be given. */
Status logits_check_top_count(size_t count, size_t vocab_size);

/* Writes to each page of the target, so that logits_write meets no page fault. */
void logits_touch(const LogitsTarget *target, size_t outputs, size_t vocab_size);

/* Fills the target from `logits`, which is [outputs, vocab_size]. */
void logits_write(const LogitsTarget *target, const float *logits, size_t outputs,
                  size_t vocab_size);

/* Fills the target of a row that has no logits: each logit becomes NaN, and each token 0. */
void logits_blank(const LogitsTarget *target, size_t outputs, size_t vocab_size);
