/* What limits an answer token by token, such as a grammar. The engine knows no more of it. */
#pragma once

#include <stdint.h>

#include "common/status.h"

/* Follows one answer. One thread at a time uses it. The engine's only ever destroys it. */
typedef struct Matcher {
    Status (*accept)(struct Matcher *matcher, uint32_t token);

    /* Takes back so many of the last tokens, which are no more than a draft has. */
    Status (*undo)(struct Matcher *matcher, size_t count);

    /* Counts the next bytes that all its answers have in common. It may stop at a few dozen. */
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
    bool allows_free_text; /* If not, a stop string can only cut the answer short. */
} Constraint;
