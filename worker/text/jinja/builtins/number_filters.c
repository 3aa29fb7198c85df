/* The filters that give numbers. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/characters.h"
#include "worker/text/jinja/builtins/tables.h"
#include "worker/text/jinja/numbers.h"
#include "worker/text/jinja/operators.h"

enum {
    /* Up to this many digits, a power of ten is exact as a float. */
    MAX_ROUNDING_DIGITS = 15
};

static const Value *run_abs(const Invocation *call)
{
    if (!is_number(call->subject)) {
        return wrong_type(call->jinja, "abs", call->subject);
    }
    return apply_sign(call->jinja, signbit(real_of(call->subject)), call->subject);
}

/* Returns NULL unless the subject is a number, or a string that spells one. */
static const Value *subject_as_float(const Invocation *call)
{
    const Value *subject = call->subject;

    if (subject->kind == VALUE_UNDEFINED) {
        return wrong_type(call->jinja, call->builtin->name, subject);
    }
    if (subject->kind == VALUE_STRING) {
        return parse_float(call->jinja, subject->text);
    }
    return is_number(subject) ? make_float(call->jinja, real_of(subject)) : NULL;
}

static const Value *run_float(const Invocation *call)
{
    const Value *number = subject_as_float(call);

    return number != NULL ? number : argument_or(call, 0, make_float(call->jinja, 0));
}

/* A string that spells no integer gets a second chance as a float: '4.5' | int is 4. */
static const Value *run_int(const Invocation *call)
{
    Jinja *jinja = call->jinja;
    const Value *subject = call->subject;
    int64_t base = integer_argument(call, 1, 10);
    const Value *number = NULL;

    if (is_integer(subject)) {
        return make_integer(jinja, subject->integer);
    }
    if (subject->kind == VALUE_STRING && (base == 0 || (base >= 2 && base <= 36))) {
        number = parse_integer(jinja, subject->text, (int)base);
    }
    if (number != NULL) {
        return number;
    }

    number = subject_as_float(call);
    if (number == NULL || isnan(number->real) ||
        (isinf(number->real) && subject->kind == VALUE_STRING)) {
        return argument_or(call, 0, make_integer(jinja, 0));
    }
    return truncate_float(jinja, number->real);
}

/* printf rounds as Python does: the float's exact value, and a tie to the even digit. */
static double round_to_nearest(double number, int digit_count)
{
    char text[320 + MAX_ROUNDING_DIGITS];

    snprintf(text, sizeof text, "%.*f", digit_count, number);
    return strtod(text, NULL);
}

static const Value *run_round(const Invocation *call)
{
    Jinja *jinja = call->jinja;
    const Value *subject = call->subject;
    int64_t digit_count = is_given(call, 0) ? integer_argument(call, 0, 0) : 0;
    Text method = string_argument(call, 1, "common");

    if (!is_among(method, "common ceil floor")) {
        return fail(jinja, "the method of 'round' must be common, ceil or floor");
    }
    if (!is_number(subject)) {
        return wrong_type(jinja, "round", subject);
    }
    if (digit_count < 0 || digit_count > MAX_ROUNDING_DIGITS ||
        argument_or(call, 0, UNDEFINED)->kind == VALUE_NONE) {
        return refuse(jinja, "'round' with a precision outside 0 to %d", MAX_ROUNDING_DIGITS);
    }

    spend(jinja, 8 * (size_t)FLOAT_COST);
    if (is_spelled(method, "common")) {
        return is_integer(subject)
                   ? make_integer(jinja, subject->integer)
                   : make_float(jinja, round_to_nearest(subject->real, (int)digit_count));
    }
    if (is_integer(subject)) {
        return make_float(jinja, real_of(subject));
    }

    double scale = pow(10, (double)digit_count);
    double scaled = subject->real * scale;
    const Value *whole =
        truncate_float(jinja, is_spelled(method, "ceil") ? ceil(scaled) : floor(scaled));
    return make_float(jinja, (double)whole->integer / scale);
}

const Builtin number_filters[] = {
    {"int", run_int, {"default", "base"}},
    {"float", run_float, {"default"}},
    {"abs", run_abs},
    {"round", run_round, {"precision", "method"}},
    {0},
};
