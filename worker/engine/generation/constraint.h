/* The engine's only view of what limits an answer token by token, such as a grammar. */
#pragma once

#include <stdint.h>

#include "common/status.h"

/* A matcher follows one answer, on one thread at a time. The engine's thread only destroys it. */
typedef struct Matcher {
    Status (*accept)(struct Matcher *matcher, uint32_t token);

    /* Takes back the last `count` tokens, which are at most as many as a draft has. */
    Status (*undo)(struct Matcher *matcher, size_t count);

    /* Counts the next bytes that every valid answer has in common. It may stop at a few dozen. */
    Status (*measure_forced)(struct Matcher *matcher, size_t *size);

    /*
     * Writes a bit for each token, which is set if it may come next. `is_complete` says whether the
     * answer may end here.
     */
    Status (*fill_mask)(struct Matcher *matcher, uint32_t *mask, bool *is_complete);

    void (*destroy)(struct Matcher *matcher);
} Matcher;

typedef struct Constraint {
    Status (*start)(const struct Constraint *constraint, Matcher **matcher);

    /* If this is false, a stop string can only leave the answer incomplete. */
    bool allows_free_text;
} Constraint;
