/* Python's operators, and Jinja's `~`. */
#pragma once

#include "worker/text/jinja/values.h"

typedef enum {
    OPERATOR_ADD,
    OPERATOR_SUBTRACT,
    OPERATOR_MULTIPLY,
    OPERATOR_DIVIDE,
    OPERATOR_FLOOR_DIVIDE,
    OPERATOR_MODULO,
    OPERATOR_POWER,
    OPERATOR_CONCATENATE,
    OPERATOR_EQUAL,
    OPERATOR_UNEQUAL,
    OPERATOR_LESS,
    OPERATOR_AT_MOST,
    OPERATOR_GREATER,
    OPERATOR_AT_LEAST,
    OPERATOR_IN,
    OPERATOR_NOT_IN,
} Operator;

/* The spelling must be an operator's. */
Operator operator_of(Text spelling);

const Value *apply_operator(Jinja *jinja, Operator operation, const Value *left,
                            const Value *right);

/* Evaluates `-value` or `+value`. */
const Value *apply_sign(Jinja *jinja, bool is_minus, const Value *value);
