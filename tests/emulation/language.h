/* What nvcc gives a .cu file. The build includes it ahead of each. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "common/dtype.h"
#include "tests/emulation/machine.h"

#undef __forceinline__
#undef __grid_constant__
#undef __launch_bounds__
#undef __shared__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ [[maybe_unused]] static /* Blocks run one after another. */

using emulation::blockDim;
using emulation::blockIdx;
using emulation::gridDim;
using emulation::threadIdx;
using std::max;
using std::min;

template <typename Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Arguments),
                               Arguments arguments)
{
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(&arguments); /* Or it might pass for a host pointer. */
#endif
    return emulation::launch(*config, &arguments, sizeof arguments, [=] { kernel(arguments); });
}

inline void __syncthreads(int line = __builtin_LINE())
{
    emulation::wait_for_block(line);
}

template <typename Value> Value __shfl_xor_sync(unsigned mask, Value value, int distance)
{
    static_assert(sizeof value == sizeof(uint32_t));
    uint32_t bits = 0;

    memcpy(&bits, &value, sizeof bits);
    bits = emulation::shuffle_xor(mask, bits, distance);
    memcpy(&value, &bits, sizeof bits);
    return value;
}

template <DType TYPE>
void multiply_tiles(float (&sums)[4], const uint32_t (&left)[4], const uint32_t (&right)[2])
{
    emulation::multiply_tiles(TYPE, sums, left, right);
}

inline void admit_next_kernel()
{
}

inline void await_earlier_kernels()
{
}

inline float __uint_as_float(uint32_t bits)
{
    return float_from_bits(bits);
}

inline uint32_t __float_as_uint(float value)
{
    return bits_of_float(value);
}

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selector)
{
    uint64_t bytes = (uint64_t)high << 32 | low;
    uint32_t result = 0;

    for (uint32_t index = 0; index < 4; index++) {
        result |= (uint32_t)(bytes >> 8 * (selector >> 4 * index & 7) & 0xFF) << 8 * index;
    }
    return result;
}

inline void emulated_sincospi(double half_turns, double *sine, double *cosine)
{
    sincos(fmod(half_turns, 2) * M_PI, sine, cosine);
}
#define sincospi emulated_sincospi
