/* Sorted intervals of numbers that have no sign, and the search for a number in them. */
#pragma once

#include "worker/constraints/numbers/number_rule.h"
#include "worker/constraints/numbers/spelling.h"

enum {
    MAX_EXCLUDED_STEPS = 8,
};

/* The multiples of a step, less those of some other steps, none of which divides the first. */
typedef struct {
    Step step;
    Step excluded[MAX_EXCLUDED_STEPS];
    size_t excluded_count;
    bool excludes_integers; /* A number that rounds to a whole double is then excluded too. */
} Grid;

typedef struct {
    Cut from;
    Cut to;
} Range;

/* The numbers of a grid that lie in a range. */
typedef struct {
    Range exact;    /* The schema gives this range, and a subtraction removes all of it. */
    Range writable; /* This part of it keeps to the bounds after rounding as well. */
    const Grid *grid;
    bool is_plain; /* The numbers are integers, and are written as plain digits. */
} Interval;

/* The intervals ascend and do not overlap, and each has a number that can be written. */
typedef struct {
    const Interval *items;
    size_t count;
} Intervals;

/* Whether the intervals have a completion that is not taken, once it is given this sign. */
bool intervals_have(Intervals intervals, const Completions *completions, bool is_negative,
                    TakenNumbers taken);

/*
 * A quick test that settles most calls: whether the last interval is so wide that any `settled`
 * leading digits leave more different doubles than `taken_count`.
 */
bool intervals_have_room(Intervals intervals, int settled, size_t taken_count);

/* Whether one of the numbers rounds to zero. */
bool intervals_reach_zero(Intervals intervals);

/* How many different doubles above zero the numbers round to, or `most` if that is less. */
size_t intervals_count(Intervals intervals, size_t most);
