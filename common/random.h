/* SplitMix64 (Steele, Lea and Flood, 2014): its nth output can be computed directly. */
#pragma once

#include <stdint.h>

static inline uint64_t random_at(uint64_t seed, uint64_t index)
{
    uint64_t value = seed + (index + 1) * 0x9E3779B97F4A7C15U;

    value = (value ^ (value >> 30)) * 0xBF58476D1CE4E5B9U;
    value = (value ^ (value >> 27)) * 0x94D049BB133111EBU;
    return value ^ (value >> 31);
}

/* Turns 64 random bits into a number in [0, 1). */
static inline double random_fraction(uint64_t bits)
{
    return (double)(bits >> 11) * 0x1p-53;
}
