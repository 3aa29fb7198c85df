/* What to say about a flag or a variable that a command does not have. */
#pragma once

#include "worker/cli/flags.h"

/* The failure for `argument`, which has its dashes but not its value. */
Status advice_on_flag(const Usage *usage, Text argument);

/*
 * Warns of POLYLORA_ variables that nothing reads. It cannot refuse them: other programs put
 * theirs in the same environment.
 */
void advice_on_variables(const Usage *usage);
