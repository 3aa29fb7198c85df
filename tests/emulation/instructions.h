/* What kernels/cuda/device/instructions.cuh, tma.cuh and tensor_cores.cuh write in PTX. */
#pragma once

#include <cfloat>
#include <cmath>

#include "tests/emulation/machine.h"

using emulation::admit_next_kernel;
using emulation::arrive;
using emulation::arrive_expecting;
using emulation::await_earlier_kernels;
using emulation::await_phase;
using emulation::commit_copies;
using emulation::dynamic_shared;
using emulation::fence_before_tma;
using emulation::has_tma;
using emulation::init_barrier;

enum class Eviction : uint64_t;

inline void copy_box(void *target, const CUtensorMap *map, uint32_t column, uint32_t row,
                     uint64_t *barrier, Eviction)
{
    emulation::copy_box(target, map, column, row, barrier);
}

inline uint32_t shared_address(const void *pointer)
{
    return (uint32_t)(uintptr_t)pointer;
}

inline uint4 load_fresh(const uint4 *address)
{
    uint4 words;

    emulation::check_load(address, sizeof words);
    emulation::read_from_l2(&words, address, sizeof words);
    return words;
}

inline void prefetch_to_l2(const void *address, uint32_t size)
{
    emulation::check_load(address, size);
}

inline void copy_async(void *target, const void *source, bool exists)
{
    if (exists) {
        emulation::check_load(source, sizeof(uint4));
    }
    emulation::copy_async(target, exists ? source : nullptr);
}

template <int PENDING> void await_copies()
{
    emulation::await_copies(PENDING);
}

inline void load_tiles(uint32_t (&words)[4], const void *row, int line = __builtin_LINE())
{
    emulation::load_tiles(words, row, false, line);
}

inline void load_tiles_transposed(uint32_t (&words)[4], const void *row,
                                  int line = __builtin_LINE())
{
    emulation::load_tiles(words, row, true, line);
}

template <DType TYPE>
void multiply_tiles(float (&sums)[4], const uint32_t (&left)[4], const uint32_t (&right)[2],
                    int line = __builtin_LINE())
{
    emulation::multiply_tiles(TYPE, sums, left, right, line);
}

inline uint32_t mask_and_flip(uint32_t bits, uint32_t mask, uint32_t flips)
{
    return (bits & mask) ^ flips;
}

template <DType TYPE> uint32_t multiply_add_pairs(uint32_t first, uint32_t second, uint32_t third)
{
    return emulation::multiply_add_pairs(TYPE, first, second, third);
}

/* The instruction is not exact, so this drops the last bit. */
inline float fast_exp2(float exponent)
{
    float power = exp2f(exponent);

    return power < FLT_MIN ? 0 : float_from_bits(bits_of_float(power) & ~1U);
}
