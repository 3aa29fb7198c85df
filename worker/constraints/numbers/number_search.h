/* Searches sorted intervals of numbers that have no sign, for a number that may be written. */
#pragma once

#include "worker/constraints/numbers/number_rule.h"
#include "worker/constraints/numbers/spelling.h"

enum {
    MAX_EXCLUDED_STEPS = 8,
};

/* A grid is the multiples of `step`, less those of the excluded steps, none of which divides it. */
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
    Range writable; /* The part of `exact` that keeps to the bounds after rounding as well. */
    const Grid *grid;
    bool is_plain; /* The numbers are integers, and are written as plain digits. */
} Interval;

/* The intervals ascend and do not overlap, and each has a number that can be written. */
typedef struct {
    const Interval *items;
    size_t count;
} Intervals;

/* Whether the intervals contain one of the completions that, with this sign, is not taken. */
bool intervals_have(Intervals intervals, const Completions *completions, bool is_negative,
                    TakenNumbers taken);

/*
 * A quick test that settles most calls. It is true if the last interval is so wide that, whatever
 * the first `settled` digits are, more than `taken_count` different doubles start with them.
 */
bool intervals_have_room(Intervals intervals, int settled, size_t taken_count);

/* Whether one of the numbers rounds to zero. */
bool intervals_reach_zero(Intervals intervals);

/* Counts the different doubles above zero that the numbers round to, up to `most`. */
size_t intervals_count(Intervals intervals, size_t most);
