/* Suggests what was meant by an unknown flag or environment variable. */
#pragma once

#include "worker/cli/flags.h"

/* Returns the failure for an unknown flag. `argument` has its dashes but not its value. */
Status advice_on_flag(const Usage *usage, Text argument);

/*
 * Warns of POLYLORA_ variables that nothing reads. It cannot refuse them: other programs put
 * theirs in the same environment.
 */
void advice_on_variables(const Usage *usage);
