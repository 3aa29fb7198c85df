/* Jinja's tests, which follow `is`. */
#include "worker/text/jinja/builtins/tables.h"

#include "worker/text/jinja/comparing.h"
#include "worker/text/jinja/operators.h"
#include "worker/text/jinja/printing.h"

#define KIND(kind) (1 << (kind))

enum {
    NUMBERS = KIND(VALUE_BOOLEAN) | KIND(VALUE_INTEGER) | KIND(VALUE_FLOAT),

    /*
     * A sequence has a length and subscripts. In Jinja an undefined value has both, and is
     * callable.
     */
    SEQUENCES = KIND(VALUE_UNDEFINED) | KIND(VALUE_STRING) | KIND(VALUE_LIST) | KIND(VALUE_TUPLE) |
                KIND(VALUE_RANGE) | KIND(VALUE_MAPPING),
    CALLABLES = KIND(VALUE_UNDEFINED) | KIND(VALUE_LOOP) | KIND(VALUE_MACRO) | KIND(VALUE_FUNCTION),

    /* Python has only one object for each value of these kinds. */
    SINGLETONS = KIND(VALUE_NONE) | KIND(VALUE_BOOLEAN),
};

static const Value *test_kind(const Invocation *call)
{
    ValueKind kind = is_long_integer(call->subject) ? VALUE_INTEGER : call->subject->kind;

    return make_boolean((KIND(kind) & call->builtin->variant) != 0);
}

static const Value *test_iterable(const Invocation *call)
{
    return make_boolean(is_iterable(call->subject));
}

static const Value *test_boolean(const Invocation *call)
{
    return make_boolean(call->subject == make_boolean(call->builtin->variant));
}

static const Value *test_escaped(const Invocation *call)
{
    return make_boolean(call->subject->is_markup);
}

static const Value *test_operator(const Invocation *call)
{
    return apply_operator(call->jinja, (Operator)call->builtin->variant, call->subject,
                          call->arguments[0]);
}

static const Value *test_remainder(const Invocation *call)
{
    Jinja *jinja = call->jinja;
    const Value *divisor = argument_or(call, 0, make_integer(jinja, 2));
    const Value *remainder = apply_operator(jinja, OPERATOR_MODULO, call->subject, divisor);

    return make_boolean(are_equal(jinja, remainder, make_boolean(call->builtin->variant)));
}

/* Whether equal strings or numbers are one object is up to Python. */
static const Value *test_same(const Invocation *call)
{
    const Value *subject = call->subject;
    const Value *other = call->arguments[0];

    if (subject->kind != other->kind || !are_equal(call->jinja, subject, other)) {
        return make_boolean(false);
    }
    if ((KIND(subject->kind) & SINGLETONS) != 0 ||
        (subject == other && subject->kind != VALUE_UNDEFINED)) {
        return make_boolean(true);
    }
    if (subject->kind == VALUE_LIST || subject->kind == VALUE_MAPPING) {
        return make_boolean(false);
    }
    return refuse(call->jinja, "'sameas' on %s", describe_kind(subject));
}

static const Value *test_case(const Invocation *call)
{
    static const Arguments no_arguments;
    const Value method = {VALUE_FUNCTION,
                          .name = text_of(call->builtin->variant ? "isupper" : "islower"),
                          .owner = as_string(call->jinja, call->subject)};

    return call_function(call->jinja, &method, &no_arguments);
}

static const Value *test_exists(const Invocation *call)
{
    BuiltinKind kind = (BuiltinKind)call->builtin->variant;
    const Value *name = call->subject;

    return make_boolean(check_key(call->jinja, name) && name->kind == VALUE_STRING &&
                        (find_builtin(call->jinja, kind, name->text) != NULL ||
                         is_unsupported_builtin(kind, name->text)));
}

const Builtin tests[] = {
    {"defined", test_kind, .variant = ~KIND(VALUE_UNDEFINED)},
    {"undefined", test_kind, .variant = KIND(VALUE_UNDEFINED)},
    {"none", test_kind, .variant = KIND(VALUE_NONE)},
    {"boolean", test_kind, .variant = KIND(VALUE_BOOLEAN)},
    {"integer", test_kind, .variant = KIND(VALUE_INTEGER)},
    {"float", test_kind, .variant = KIND(VALUE_FLOAT)},
    {"number", test_kind, .variant = NUMBERS},
    {"string", test_kind, .variant = KIND(VALUE_STRING)},
    {"mapping", test_kind, .variant = KIND(VALUE_MAPPING)},
    {"sequence", test_kind, .variant = SEQUENCES},
    {"callable", test_kind, .variant = CALLABLES},
    {"iterable", test_iterable},
    {"true", test_boolean, .variant = true},
    {"false", test_boolean, .variant = false},
    {"escaped", test_escaped},
    {"equalto", test_operator, {"b"}, 1, POSITIONAL, OPERATOR_EQUAL},
    {"eq", test_operator, {"b"}, 1, POSITIONAL, OPERATOR_EQUAL},
    {"==", test_operator, {"b"}, 1, POSITIONAL, OPERATOR_EQUAL},
    {"ne", test_operator, {"b"}, 1, POSITIONAL, OPERATOR_UNEQUAL},
    {"!=", test_operator, {"b"}, 1, POSITIONAL, OPERATOR_UNEQUAL},
    {"lessthan", test_operator, {"b"}, 1, POSITIONAL, OPERATOR_LESS},
    {"lt", test_operator, {"b"}, 1, POSITIONAL, OPERATOR_LESS},
    {"<", test_operator, {"b"}, 1, POSITIONAL, OPERATOR_LESS},
    {"le", test_operator, {"b"}, 1, POSITIONAL, OPERATOR_AT_MOST},
    {"<=", test_operator, {"b"}, 1, POSITIONAL, OPERATOR_AT_MOST},
    {"greaterthan", test_operator, {"b"}, 1, POSITIONAL, OPERATOR_GREATER},
    {"gt", test_operator, {"b"}, 1, POSITIONAL, OPERATOR_GREATER},
    {">", test_operator, {"b"}, 1, POSITIONAL, OPERATOR_GREATER},
    {"ge", test_operator, {"b"}, 1, POSITIONAL, OPERATOR_AT_LEAST},
    {">=", test_operator, {"b"}, 1, POSITIONAL, OPERATOR_AT_LEAST},
    {"in", test_operator, {"seq"}, 1, .variant = OPERATOR_IN},
    {"odd", test_remainder, .variant = 1},
    {"even", test_remainder, .variant = 0},
    {"divisibleby", test_remainder, {"num"}, 1, .variant = 0},
    {"sameas", test_same, {"other"}, 1},
    {"lower", test_case, .variant = false},
    {"upper", test_case, .variant = true},
    {"filter", test_exists, .variant = BUILTIN_FILTER},
    {"test", test_exists, .variant = BUILTIN_TEST},
    {0},
};
