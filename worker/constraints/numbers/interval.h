/* Makes intervals and combines them, while a schema is compiled. */
#pragma once

#include "worker/constraints/numbers/number_search.h"

extern const Grid every_number;

/* Returns the grid of the multiples of a positive number. */
const Grid *grid_of_multiples(Workspace *workspace, Decimal step);

/* Makes the interval of a grid in a range, whose digits must last as long as the workspace. */
Interval interval_of(Workspace *workspace, Range range, const Grid *grid);

/*
 * Copies to kept memory the intervals that have a number that can be written. Overwrites `items`.
 */
Intervals intervals_keep(Workspace *workspace, Interval *items, size_t count);

/* These two functions use scratch memory, which the caller may free: the results are kept. */
Intervals intervals_intersect(Workspace *workspace, Intervals first, Intervals second);
Intervals intervals_complement(Workspace *workspace, Intervals intervals);

Decimal decimal_keep(Workspace *workspace, Decimal value);
