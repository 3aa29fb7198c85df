/* Does exact arithmetic on decimal numbers that have no sign. Nothing here allocates memory. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    MAX_DIGITS = 800,     /* A number halfway between two doubles has up to 768 digits. */
    MAX_PLACES = 400,     /* Every number that is written is a multiple of 1e-400. */
    MAX_STEP_DIGITS = 18, /* Ten times a remainder must fit in 64 bits. */
    ZERO_POINT = -100000,

    /* Above about 1e-300, numbers with up to 15 digits round to different doubles. */
    DOUBLE_DIGITS = 15,
    NORMAL_POINT = -300,
};

/*
 * The value is 0.digits * 10^point, so 12.5 is {"125", 3, 2}. The digits neither start nor end with
 * a zero. Zero has no digits, and its point is ZERO_POINT.
 */
typedef struct {
    const char *digits;
    int count;
    int point;
} Decimal;

/*
 * A cut is a place on the number line just before or just after a value. It expresses inclusive and
 * exclusive bounds alike: x > 5 starts after 5, and x >= 5 starts before 5.
 */
typedef struct {
    Decimal value;
    bool is_after;
} Cut;

/*
 * A step is a divisor, as in `multipleOf`. Its value is coefficient * 10^exponent, and the
 * coefficient does not end with a zero.
 */
typedef struct {
    uint64_t coefficient;
    int exponent;
} Step;

/* Holds the digits of a computed number. An argument may lie in the buffer of the result. */
typedef struct {
    char text[MAX_DIGITS];
} DigitBuffer;

// clang-format off
#define FIRST_CUT {{"", 0, ZERO_POINT}, false}
#define LAST_CUT {{"17976931348623158", 17, 309}, true} /* This value rounds to DBL_MAX. */
#define FINEST_STEP {1, -MAX_PLACES}
// clang-format on

/* Makes the Decimal 0.digits * 10^point from digits that may start and end with zeros. */
Decimal decimal_of(const char *digits, int count, int point);

double decimal_to_double(Decimal value);

/* The result is negative, zero or positive, like strcmp's. */
static inline int decimal_compare(Decimal first, Decimal second)
{
    if (first.point != second.point) {
        return first.point - second.point;
    }
    for (int i = 0; i < first.count && i < second.count; i++) {
        if (first.digits[i] != second.digits[i]) {
            return first.digits[i] - second.digits[i];
        }
    }
    return first.count - second.count;
}

static inline Cut cut_before(Decimal value)
{
    return (Cut){value, false};
}

static inline Cut cut_after(Decimal value)
{
    return (Cut){value, true};
}

static inline bool cut_precedes(Cut first, Cut second)
{
    int order = decimal_compare(first.value, second.value);

    return order != 0 ? order < 0 : second.is_after && !first.is_after;
}

/* These functions return the two ends of the numbers that round to the same double as `value`. */
Cut cut_before_double(Decimal value, DigitBuffer *buffer);
Cut cut_after_double(Decimal value, DigitBuffer *buffer);

/* These two functions must not get a value past LAST_CUT, or a step finer than FINEST_STEP. */
bool decimal_is_multiple(Decimal value, Step step);
Decimal decimal_next_multiple(Cut from, Step step, DigitBuffer *buffer);

/* These two functions return false if the coefficient would have more than MAX_STEP_DIGITS. */
bool step_of(Decimal value, Step *step);
bool step_common_multiple(Step first, Step second, Step *least);

bool step_divides(Step divisor, Step multiple);
