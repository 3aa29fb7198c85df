/* What kernels/cuda/device/instructions.cuh and tensor_cores.cuh write in PTX. */
#pragma once

#include <cfloat>
#include <cmath>

#include "tests/emulation/machine.h"

using emulation::admit_next_kernel;
using emulation::await_earlier_kernels;
using emulation::commit_copies;
using emulation::dynamic_shared;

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

/* The instruction is not exact, so this drops the last bit. */
inline float fast_exp2(float exponent)
{
    float power = exp2f(exponent);

    return power < FLT_MIN ? 0 : float_from_bits(bits_of_float(power) & ~1U);
}
