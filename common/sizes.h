/* Arithmetic on sizes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define KIBIBYTE ((size_t)1 << 10)
#define MEBIBYTE ((size_t)1 << 20)

enum {
    CACHE_LINE = 64
};

/* The stack size to ask for, so that a thread can use `size` bytes. TSan keeps 768 KiB of it. */
#ifdef __SANITIZE_THREAD__
#define USABLE_STACK(size) ((size) + 768 * KIBIBYTE)
#else
#define USABLE_STACK(size) (size)
#endif

static inline size_t smaller(size_t first, size_t second)
{
    return first < second ? first : second;
}

static inline size_t larger(size_t first, size_t second)
{
    return first > second ? first : second;
}

static inline size_t divide_up(size_t value, size_t divisor)
{
    return (value + divisor - 1) / divisor;
}

static inline size_t round_up(size_t value, size_t multiple)
{
    return divide_up(value, multiple) * multiple;
}

/* Returns false if the product overflows. */
static inline bool multiply_sizes(size_t first, size_t second, size_t *product)
{
    return !__builtin_mul_overflow(first, second, product);
}
