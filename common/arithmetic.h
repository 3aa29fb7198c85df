/*
 * A thread of the host program may use another rounding mode, or flush denormals to zero. Whatever
 * enters into the logits must be computed with the default settings, or the same row would get
 * other bits.
 */
#pragma once

#include <fenv.h>

/* Switches to the default settings, and returns the thread's own for fesetenv to restore. */
static inline fenv_t use_default_arithmetic(void)
{
    fenv_t previous;

    fegetenv(&previous);
    fesetenv(FE_DFL_ENV);
    return previous;
}
