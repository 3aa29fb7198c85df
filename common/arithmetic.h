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

/*
 * Makes subnormal operands and results zero, since some processors take a hundred cycles over each.
 * Returns the thread's settings, for fesetenv to restore.
 */
static inline fenv_t flush_subnormals(void)
{
    fenv_t previous;

    fegetenv(&previous);
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040); /* FTZ and DAZ */
#elif defined(__aarch64__)
    unsigned long control = 0;

    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    __asm__ volatile("msr fpcr, %0" : : "r"(control | 1UL << 24) : "memory"); /* FZ */
#endif
    return previous;
}
