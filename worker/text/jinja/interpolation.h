/* Python's two ways to fill values into a string. */
#pragma once

#include "worker/text/jinja/values.h"

/* pattern % values, where `values` is a tuple, a mapping or a single value. */
const Value *interpolate_percent(Jinja *jinja, const Value *pattern, const Value *values);

/* pattern.format(*positional, **keywords) */
const Value *interpolate_braces(Jinja *jinja, const Value *pattern, Items positional,
                                const Fields *keywords);
