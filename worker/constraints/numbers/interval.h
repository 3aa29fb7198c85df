/* Makes intervals and combines them, while a schema is compiled. */
#pragma once

#include "worker/constraints/numbers/number_search.h"

extern const Grid every_number;

/* The grid of the multiples of a positive number. */
const Grid *grid_of_multiples(Workspace *workspace, Decimal step);

/* The range's digits must last as long as the workspace. */
Interval interval_of(Workspace *workspace, Range range, const Grid *grid);

/* Copies those of the intervals that have a number that can be written. It reorders `items`. */
Intervals intervals_keep(Workspace *workspace, Interval *items, size_t count);

/* Both leave scratch memory behind, which their results do not need. */
Intervals intervals_intersect(Workspace *workspace, Intervals first, Intervals second);
Intervals intervals_complement(Workspace *workspace, Intervals intervals);

Decimal decimal_keep(Workspace *workspace, Decimal value);
