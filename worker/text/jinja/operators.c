#include "worker/text/jinja/operators.h"

#include <math.h>
#include <string.h>

#include "common/characters.h"
#include "worker/text/jinja/comparing.h"
#include "worker/text/jinja/interpolation.h"
#include "worker/text/jinja/numbers.h"
#include "worker/text/jinja/printing.h"

static const char *const spellings[] = {
    [OPERATOR_ADD] = "+",         [OPERATOR_SUBTRACT] = "-",      [OPERATOR_MULTIPLY] = "*",
    [OPERATOR_DIVIDE] = "/",      [OPERATOR_FLOOR_DIVIDE] = "//", [OPERATOR_MODULO] = "%",
    [OPERATOR_POWER] = "**",      [OPERATOR_CONCATENATE] = "~",   [OPERATOR_EQUAL] = "==",
    [OPERATOR_UNEQUAL] = "!=",    [OPERATOR_LESS] = "<",          [OPERATOR_AT_MOST] = "<=",
    [OPERATOR_GREATER] = ">",     [OPERATOR_AT_LEAST] = ">=",     [OPERATOR_IN] = "in",
    [OPERATOR_NOT_IN] = "not in",
};

Operator operator_of(Text spelling)
{
    Operator operation = OPERATOR_ADD;

    while (operation < OPERATOR_NOT_IN && !is_spelled(spelling, spellings[operation])) {
        operation++;
    }
    return operation;
}

/* Returns false if the power overflows. */
static bool raise_integer(int64_t base, int64_t exponent, int64_t *result)
{
    for (*result = 1; exponent > 0; exponent /= 2) {
        if ((exponent % 2 == 1 && __builtin_mul_overflow(*result, base, result)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base))) {
            return false;
        }
    }
    return true;
}

/* Python rounds a quotient down, so a remainder has the sign of the divisor. */
static bool divide_integers(Operator operation, int64_t left, int64_t right, int64_t *result)
{
    if (right == -1) {
        return !__builtin_mul_overflow(left, operation == OPERATOR_MODULO ? 0 : -1, result);
    }

    bool rounds_up = left % right != 0 && (left < 0) != (right < 0);
    *result = operation == OPERATOR_MODULO ? left % right + (rounds_up ? right : 0)
                                           : left / right - rounds_up;
    return true;
}

static const Value *calculate_integers(Jinja *jinja, Operator operation, int64_t left,
                                       int64_t right)
{
    int64_t result = 0;
    bool fits = false;

    switch (operation) {
    case OPERATOR_ADD:
        fits = !__builtin_add_overflow(left, right, &result);
        break;
    case OPERATOR_SUBTRACT:
        fits = !__builtin_sub_overflow(left, right, &result);
        break;
    case OPERATOR_MULTIPLY:
        fits = !__builtin_mul_overflow(left, right, &result);
        break;
    case OPERATOR_POWER:
        fits = raise_integer(left, right, &result);
        break;
    default:
        fits = right != 0 && divide_integers(operation, left, right, &result);
    }
    return fits ? make_integer(jinja, result) : refuse_large_integer(jinja);
}

static double divide_floats(Operator operation, double left, double right)
{
    double remainder = fmod(left, right);
    bool rounds_up = remainder != 0 && (remainder < 0) != (right < 0);

    if (operation == OPERATOR_MODULO) {
        return rounds_up ? remainder + right : copysign(remainder, right);
    }

    /* This quotient is a whole number, apart from its rounding error. */
    double quotient = (left - remainder) / right - rounds_up;
    double whole = floor(quotient);
    return quotient == 0 ? copysign(0, left / right) : whole + (quotient - whole > 0.5);
}

static const Value *raise_float(Jinja *jinja, double base, double exponent)
{
    double result = pow(base, exponent);

    if (isfinite(result) || !isfinite(base) || !isfinite(exponent)) {
        return make_float(jinja, result);
    }
    return isnan(result) ? refuse(jinja, "a complex number")
                         : fail(jinja, "'**' divides by zero, or overflows");
}

static const Value *calculate_floats(Jinja *jinja, Operator operation, double left, double right)
{
    switch (operation) {
    case OPERATOR_ADD:
        return make_float(jinja, left + right);
    case OPERATOR_SUBTRACT:
        return make_float(jinja, left - right);
    case OPERATOR_MULTIPLY:
        return make_float(jinja, left * right);
    case OPERATOR_DIVIDE:
        return make_float(jinja, left / right);
    case OPERATOR_POWER:
        return raise_float(jinja, left, right);
    default:
        spend(jinja, FLOAT_COST);
        return make_float(jinja, divide_floats(operation, left, right));
    }
}

static const Value *calculate(Jinja *jinja, Operator operation, const Value *left,
                              const Value *right)
{
    bool divides = operation == OPERATOR_DIVIDE || operation == OPERATOR_FLOOR_DIVIDE ||
                   operation == OPERATOR_MODULO;

    if (divides && real_of(right) == 0) {
        return fail(jinja, "'%s' divides by zero", spellings[operation]);
    }
    if (is_long_integer(left) || is_long_integer(right)) {
        return refuse_large_integer(jinja);
    }
    if (!is_integer(left) || !is_integer(right) ||
        (operation == OPERATOR_POWER && right->integer < 0)) {
        return calculate_floats(jinja, operation, real_of(left), real_of(right));
    }
    if (operation != OPERATOR_DIVIDE) {
        return calculate_integers(jinja, operation, left->integer, right->integer);
    }

    /*
     * Python divides integers exactly and rounds only the quotient, which doubles cannot do here.
     */
    if (fmax(fabs(real_of(left)), fabs(real_of(right))) >= 0x1p53) {
        return refuse(jinja, "'/' on an integer of over 53 bits");
    }
    return calculate_floats(jinja, operation, real_of(left), real_of(right));
}

static const Value *add_strings(Jinja *jinja, const Value *left, const Value *right)
{
    if (!left->is_markup && !right->is_markup) {
        return extend_string(jinja, left, right->text);
    }

    const Value *sum = extend_string(jinja, as_string(jinja, as_escaped(jinja, left)),
                                     as_text(jinja, as_escaped(jinja, right)));
    return make_markup(jinja, as_text(jinja, sum));
}

static const Value *add_sequences(Jinja *jinja, const Value *left, const Value *right)
{
    Items items = {0};

    append_items(jinja, &items, left->items);
    append_items(jinja, &items, right->items);
    return make_sequence(jinja, left->kind, items);
}

static bool can_repeat(const Value *value, const Value *count)
{
    return (value->kind == VALUE_STRING || is_list_or_tuple(value)) && is_integer(count);
}

static const Value *repeat(Jinja *jinja, const Value *value, int64_t count)
{
    Writing text = {0};
    Items items = {0};

    if (value->kind == VALUE_STRING) {
        append_repeated(jinja, &text, value->text, count);

        const Value *string = finish_string(jinja, &text);
        return value->is_markup ? make_markup(jinja, as_text(jinja, string)) : string;
    }

    for (; count > 0 && value->items.count > 0 && is_running(jinja); count--) {
        append_items(jinja, &items, value->items);
    }
    return make_sequence(jinja, value->kind, items);
}

static const Value *combine(Jinja *jinja, Operator operation, const Value *left, const Value *right)
{
    if (is_number(left) && is_number(right)) {
        return calculate(jinja, operation, left, right);
    }
    if (operation == OPERATOR_ADD && left->kind == VALUE_STRING && right->kind == VALUE_STRING) {
        return add_strings(jinja, left, right);
    }
    if (operation == OPERATOR_ADD && is_list_or_tuple(left) && left->kind == right->kind) {
        return add_sequences(jinja, left, right);
    }
    if (operation == OPERATOR_MULTIPLY && can_repeat(left, right)) {
        return repeat(jinja, left, right->integer);
    }
    if (operation == OPERATOR_MULTIPLY && can_repeat(right, left)) {
        return repeat(jinja, right, left->integer);
    }
    if (operation == OPERATOR_MODULO && left->kind == VALUE_STRING) {
        return interpolate_percent(jinja, left, right);
    }
    if (operation == OPERATOR_SUBTRACT && (is_view(left) || is_view(right))) {
        return refuse(jinja, "a difference of sets");
    }
    return fail(jinja, "'%s' cannot take %s and %s", spellings[operation], describe_kind(left),
                describe_kind(right));
}

static bool contains(Jinja *jinja, const Value *container, const Value *member)
{
    Iterator storage;

    if (container->kind == VALUE_STRING) {
        if (member->kind != VALUE_STRING) {
            fail(jinja, "a string cannot contain %s", describe_kind(member));
            return false;
        }

        Text text = container->text;
        return spend(jinja, text.size + member->text.size) &&
               memmem(text.data, text.size, member->text.data, member->text.size) != NULL;
    }

    if (container->kind == VALUE_MAPPING || container->kind == VALUE_KEYS) {
        check_key(jinja, member);
    }
    Iterator *iterator = iterate(jinja, container, &storage);
    while (iterator->position < iterator->items.count && is_running(jinja)) {
        if (are_equal(jinja, iterator->items.data[iterator->position++], member)) {
            return true;
        }
    }
    return false;
}

const Value *apply_operator(Jinja *jinja, Operator operation, const Value *left, const Value *right)
{
    Order order = ORDER_NONE;

    switch (operation) {
    case OPERATOR_CONCATENATE:
        return extend_string(jinja, as_string(jinja, left), as_text(jinja, right));
    case OPERATOR_EQUAL:
    case OPERATOR_UNEQUAL:
        return make_boolean(are_equal(jinja, left, right) == (operation == OPERATOR_EQUAL));
    case OPERATOR_IN:
    case OPERATOR_NOT_IN:
        return make_boolean(contains(jinja, right, left) == (operation == OPERATOR_IN));
    case OPERATOR_LESS:
    case OPERATOR_AT_MOST:
        order = order_of(jinja, left, right);
        return make_boolean(order == ORDER_LESS ||
                            (order == ORDER_EQUAL && operation == OPERATOR_AT_MOST));
    case OPERATOR_GREATER:
    case OPERATOR_AT_LEAST:
        order = order_of(jinja, left, right);
        return make_boolean(order == ORDER_GREATER ||
                            (order == ORDER_EQUAL && operation == OPERATOR_AT_LEAST));
    default:
        return combine(jinja, operation, left, right);
    }
}

const Value *apply_sign(Jinja *jinja, bool is_minus, const Value *value)
{
    if (is_long_integer(value)) {
        return refuse_large_integer(jinja);
    }
    if (value->kind == VALUE_FLOAT) {
        return make_float(jinja, is_minus ? -value->real : value->real);
    }
    return is_integer(value)
               ? calculate_integers(jinja, OPERATOR_MULTIPLY, value->integer, is_minus ? -1 : 1)
               : wrong_type(jinja, is_minus ? "-" : "+", value);
}
