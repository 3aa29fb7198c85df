#include "worker/constraints/numbers/decimal.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/sizes.h"

#define COEFFICIENT_LIMIT UINT64_C(1000000000000000000)

enum {
    MIDPOINT_DIGITS = 768,
    CARRY_DIGITS = MAX_STEP_DIGITS + 1,
};

_Static_assert(LDBL_MANT_DIG > DBL_MANT_DIG, "A long double must hold the midpoint of two doubles");
_Static_assert(CARRY_DIGITS + DBL_MAX_10_EXP + 1 + MAX_PLACES <= MAX_DIGITS,
               "A DigitBuffer must hold every multiple of the finest step");

Decimal decimal_of(const char *digits, int count, int point)
{
    while (count > 0 && digits[count - 1] == '0') {
        count--;
    }
    for (; count > 0 && digits[0] == '0'; count--, point--) {
        digits++;
    }
    return (Decimal){digits, count, count > 0 ? point : ZERO_POINT};
}

static uint64_t coefficient_of(Decimal value)
{
    uint64_t coefficient = 0;

    for (int i = 0; i < value.count; i++) {
        coefficient = 10 * coefficient + (uint64_t)(value.digits[i] - '0');
    }
    return coefficient;
}

double decimal_to_double(Decimal value)
{
    static const double exact_powers[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                          1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
    int exponent = value.point - value.count;
    char text[MAX_DIGITS + sizeof "e-2147483648"];

    if (value.count == 0) {
        return 0;
    }
    /* One operation on two exact doubles rounds as strtod does, and is much quicker. */
    if (value.count <= DOUBLE_DIGITS && abs(exponent) < (int)COUNT_OF(exact_powers)) {
        double coefficient = (double)coefficient_of(value);
        return exponent < 0 ? coefficient / exact_powers[-exponent]
                            : coefficient * exact_powers[exponent];
    }
    snprintf(text, sizeof text, "%.*se%d", value.count, value.digits, exponent);
    return strtod(text, NULL);
}

/* The cut between the numbers that round to `below` and those that round to the next double. */
static Cut rounding_boundary(double below, DigitBuffer *buffer)
{
    char *text = buffer->text;
    uint64_t bits = 0;

    if (below >= DBL_MAX) {
        return (Cut)LAST_CUT;
    }
    long double midpoint = ((long double)below + nextafter(below, INFINITY)) / 2;

    /* The text is like "1.25e+02". Its first digit moves onto the point, to join the others. */
    snprintf(text, sizeof buffer->text, "%.*Le", MIDPOINT_DIGITS - 1, midpoint);
    text[1] = text[0];
    int point = (int)strtol(strchr(text, 'e') + 1, NULL, 10) + 1;

    /* The midpoint itself rounds to the even one of the two. */
    memcpy(&bits, &below, sizeof bits);
    return (Cut){decimal_of(text + 1, MIDPOINT_DIGITS, point), .is_after = bits % 2 == 0};
}

Cut cut_before_double(Decimal value, DigitBuffer *buffer)
{
    double rounded = decimal_to_double(value);

    return rounded > 0 ? rounding_boundary(nextafter(rounded, 0), buffer) : (Cut)FIRST_CUT;
}

Cut cut_after_double(Decimal value, DigitBuffer *buffer)
{
    return rounding_boundary(decimal_to_double(value), buffer);
}

/* How many digits the whole part of value / 10^exponent has. */
static int whole_digits(Decimal value, int exponent)
{
    return value.point > exponent ? value.point - exponent : 0;
}

/* Divides the whole part of value / 10^exponent by the coefficient, and gives the remainder. */
static uint64_t remainder_of(Decimal value, Step step)
{
    int count = whole_digits(value, step.exponent);
    uint64_t rest = 0;

    if (step.coefficient <= 1) {
        return 0;
    }
    for (int i = 0; i < count; i++) {
        rest = 10 * rest + (i < value.count ? (uint64_t)(value.digits[i] - '0') : 0);
        if (rest >= COEFFICIENT_LIMIT) {
            rest %= step.coefficient;
        }
    }
    return rest % step.coefficient;
}

bool decimal_is_multiple(Decimal value, Step step)
{
    return value.count <= whole_digits(value, step.exponent) && remainder_of(value, step) == 0;
}

/* Drops the digits below 10^exponent, and adds amount * 10^exponent. */
static Decimal truncate_and_add(Decimal value, int exponent, uint64_t amount, DigitBuffer *buffer)
{
    int count = whole_digits(value, exponent);
    int kept = value.count < count ? value.count : count;
    char *first = buffer->text + CARRY_DIGITS;
    char *end = first + count;

    memmove(first, value.digits, (size_t)kept);
    memset(first + kept, '0', (size_t)(count - kept));
    for (char *digit = end - 1; amount > 0; digit--, amount /= 10) {
        if (digit < first) {
            first = digit;
        } else {
            amount += (uint64_t)(*digit - '0');
        }
        *digit = (char)('0' + amount % 10);
    }
    count = (int)(end - first);
    return decimal_of(first, count, exponent + count);
}

Decimal decimal_next_multiple(Cut from, Step step, DigitBuffer *buffer)
{
    uint64_t rest = remainder_of(from.value, step);

    if (rest == 0 && !from.is_after &&
        from.value.count <= whole_digits(from.value, step.exponent)) {
        return from.value;
    }
    return truncate_and_add(from.value, step.exponent, step.coefficient - rest, buffer);
}

bool step_of(Decimal value, Step *step)
{
    *step = (Step){coefficient_of(value), value.point - value.count};
    return value.count <= MAX_STEP_DIGITS;
}

static uint64_t common_divisor(uint64_t first, uint64_t second)
{
    while (second != 0) {
        uint64_t rest = first % second;
        first = second;
        second = rest;
    }
    return first;
}

/* The least n for which n * 10^exponent is a multiple of the step, whose exponent is no higher. */
static uint64_t coefficient_at(Step step, int exponent)
{
    for (; step.exponent < exponent && common_divisor(step.coefficient, 10) > 1; step.exponent++) {
        step.coefficient /= common_divisor(step.coefficient, 10);
    }
    return step.coefficient;
}

bool step_common_multiple(Step first, Step second, Step *least)
{
    int exponent = first.exponent > second.exponent ? first.exponent : second.exponent;
    uint64_t left = coefficient_at(first, exponent);
    uint64_t right = coefficient_at(second, exponent);
    uint64_t product = 0;

    if (__builtin_mul_overflow(left / common_divisor(left, right), right, &product)) {
        return false;
    }
    for (; product % 10 == 0; exponent++) {
        product /= 10;
    }
    *least = (Step){product, exponent};
    return product < COEFFICIENT_LIMIT;
}

bool step_divides(Step divisor, Step multiple)
{
    return divisor.exponent <= multiple.exponent &&
           multiple.coefficient % coefficient_at(divisor, multiple.exponent) == 0;
}
