#include "worker/constraints/numbers/number_search.h"

#include <float.h>
#include <math.h>

enum {
    /* Of this many multiples or doubles in a row, a grid's exclusions leave at least one. */
    LONGEST_GAP = 1 << 16,
};

typedef struct {
    Intervals left; /* The intervals that the search has not passed. It stands in the first. */
    Cut from;
    Decimal found;
    DigitBuffer buffer;
} Search;

static void start_search(Search *search, Intervals intervals)
{
    search->left = intervals;
    search->from = (Cut)FIRST_CUT;
}

/* Drops the intervals that end at the cut or before it. */
static void skip_intervals(Intervals *intervals, Cut cut)
{
    size_t first = 0;

    for (size_t end = intervals->count; first < end;) {
        size_t middle = first + (end - first) / 2;
        if (cut_precedes(cut, intervals->items[middle].writable.to)) {
            end = middle;
        } else {
            first = middle + 1;
        }
    }
    *intervals = (Intervals){intervals->items + first, intervals->count - first};
}

/* Finds the next number that lies in an interval and is a multiple of its step. */
static bool find_multiple(Search *search)
{
    for (skip_intervals(&search->left, search->from); search->left.count > 0;
         search->left.items++, search->left.count--) {
        const Interval *interval = search->left.items;

        if (cut_precedes(search->from, interval->writable.from)) {
            search->from = interval->writable.from;
        }
        search->found = decimal_next_multiple(search->from, interval->grid->step, &search->buffer);
        if (cut_precedes(cut_before(search->found), interval->writable.to)) {
            return true;
        }
        search->from = interval->writable.to;
    }
    return false;
}

/* Moves past the number that was found, and past the rest of its interval that rounds alike. */
static void skip_double(Search *search)
{
    const Interval *interval = search->left.items;
    int exponent = interval->grid->step.exponent;
    bool is_coarse = exponent > NORMAL_POINT && search->found.point - exponent <= DOUBLE_DIGITS;

    search->from = cut_after(search->found);
    if (!is_coarse && cut_precedes(search->from, interval->writable.to)) {
        search->from = cut_after_double(search->found, &search->buffer);
    }
}

static bool is_excluded(const Grid *grid, Decimal value)
{
    for (size_t i = 0; i < grid->excluded_count; i++) {
        if (decimal_is_multiple(value, grid->excluded[i])) {
            return true;
        }
    }
    return false;
}

static bool rounds_to_integer(Decimal fraction)
{
    return fraction.count > DOUBLE_DIGITS && fmod(decimal_to_double(fraction), 1) == 0;
}

/*
 * Finds the next completion in the intervals. The completions and the intervals take turns to move
 * the search up to their next number, until they agree. For "57" between 1 and 10, it goes from
 * 57e-400 to 1, and on to 5.7.
 */
static bool find_completion(Search *search, const Completions *completions)
{
    while (search->left.count > 0 && completions_advance(completions, &search->from) &&
           find_multiple(search)) {
        const Grid *grid = search->left.items->grid;

        search->from = cut_before(search->found);
        if (!completions_include(completions, search->found)) {
            continue;
        }
        if (is_excluded(grid, search->found)) {
            search->from = cut_after(search->found);
        } else if (grid->excludes_integers && rounds_to_integer(search->found)) {
            skip_double(search);
        } else {
            return true;
        }
    }
    return false;
}

static double signed_double(Decimal value, bool is_negative)
{
    return is_negative ? -decimal_to_double(value) : decimal_to_double(value);
}

static bool is_taken(TakenNumbers taken, double value)
{
    Spelling other;

    for (size_t i = 0; i < taken.count; i++) {
        if (spelling_read(taken.values[i], &other) &&
            signed_double(spelling_value(&other), other.is_negative) == value) {
            return true;
        }
    }
    return false;
}

bool intervals_have(Intervals intervals, const Completions *completions, bool is_negative,
                    TakenNumbers taken)
{
    Search search;

    start_search(&search, intervals);
    while (find_completion(&search, completions)) {
        if (taken.count == 0 || !is_taken(taken, signed_double(search.found, is_negative))) {
            return true;
        }
        skip_double(&search);
    }
    return false;
}

static int digit_count(uint64_t number)
{
    int count = 0;

    for (; number > 0; number /= 10) {
        count++;
    }
    return count;
}

/*
 * How many decades, such as 100 to 1000, lie wholly in the interval and have a multiple for every
 * choice of so many leading digits. They have one if the last of those digits is worth a step.
 */
static int whole_decades(const Interval *interval, int digits)
{
    Step step = interval->grid->step;
    int first = step.exponent + digit_count(step.coefficient - 1) + digits;
    int above = interval->writable.from.value.point + 1;

    first = first > above ? first : above;
    return interval->writable.to.value.point - (first > NORMAL_POINT ? first : NORMAL_POINT);
}

bool intervals_have_room(Intervals intervals, int settled, size_t taken_count)
{
    const Interval *last = intervals.count > 0 ? &intervals.items[intervals.count - 1] : NULL;
    int digits = settled > 0 ? settled : 1;

    if (last == NULL || last->grid->excluded_count > 0) {
        return false;
    }
    int decades = whole_decades(last, digits);
    if (decades > 0 && (size_t)decades > taken_count) {
        return true;
    }
    /* In one decade, each further digit gives ten numbers, of which neighbours may round alike. */
    digits += digit_count(2 * taken_count);
    return digits <= DOUBLE_DIGITS && whole_decades(last, digits) > 0;
}

bool intervals_reach_zero(Intervals intervals)
{
    Search search;

    start_search(&search, intervals);
    return find_completion(&search, &EVERY_VALUE) && decimal_to_double(search.found) == 0;
}

/* A lower bound on the different doubles in the interval. */
static double least_count(const Interval *interval)
{
    Step step = interval->grid->step;
    double from = decimal_to_double(interval->writable.from.value);
    double to = decimal_to_double(interval->writable.to.value);
    double spacing = (double)step.coefficient * pow(10, step.exponent) + to * DBL_EPSILON + DBL_MIN;

    return (to - from) / spacing / (interval->grid->excluded_count > 0 ? LONGEST_GAP : 2) - 2;
}

size_t intervals_count(Intervals intervals, size_t most)
{
    Search search;
    double previous = 0;
    size_t count = 0;

    for (size_t i = 0; i < intervals.count; i++) {
        if (least_count(&intervals.items[i]) >= (double)most) {
            return most;
        }
    }
    start_search(&search, intervals);
    while (count < most && find_completion(&search, &EVERY_VALUE)) {
        double value = decimal_to_double(search.found);
        count += value != previous;
        previous = value;
        skip_double(&search);
    }
    return count;
}
