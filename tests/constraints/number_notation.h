/*
 * A short way to write a NumberRule, with each operator after its operands. The words are `any`,
 * `integers`, `>=X`, `>X`, `<=X`, `<X`, `*X` for multiples, `=X,Y,Z` for values, `and` and `minus`.
 * So "integers >0 and =7 minus" stands for the positive integers but 7.
 */
#pragma once

#include "worker/constraints/numbers/number_rule.h"

Status parse_rule(Workspace *workspace, const char *notation, const NumberRule **rule);

/* Splits a list such as "1,2.5". The result points into it. */
TakenNumbers parse_numbers(Workspace *workspace, Text list);
