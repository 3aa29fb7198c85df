/* The variables and functions that are built into CUDA C++. */
#pragma once

#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "tests/emulation/machine.h"

/* These are machine.h's variables. To a thread they are constants, whose loads need no hooks. */
extern const uint3 threadIdx asm("emulated_thread_index");
extern const uint3 blockIdx asm("emulated_block_index");
extern const uint3 blockDim asm("emulated_block_size");
extern const uint3 gridDim asm("emulated_grid_size");

namespace emulation
{

template <typename Value> Value value_of_lane(unsigned mask, Value value, uint32_t lane, int line)
{
    static_assert(std::is_arithmetic_v<Value> && sizeof value <= sizeof(uint64_t));
    uint64_t bits = 0;

    memcpy(&bits, &value, sizeof value);
    bits = shuffle(mask, bits, lane % WARP_SIZE, line);
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The types that CUDA has integer atomics for. uint64_t is not among them. */
template <typename Value>
using Atomic = std::enable_if_t<std::is_same_v<Value, int> || std::is_same_v<Value, unsigned> ||
                                    std::is_same_v<Value, unsigned long long>,
                                Value>;

/* Threads take turns, so this is atomic. It returns the old value. */
template <typename Value, typename Change> Value update(Value *address, Change change)
{
    Value old;

    read_from_l2(&old, address, sizeof old);
    *address = change(old);
    return old;
}

/* A GPU gives the nearest integer that there is, and 0 for NaN. */
template <typename Integer> Integer saturate(float whole)
{
    using Limits = std::numeric_limits<Integer>;

    if (whole >= (float)Limits::max()) {
        return Limits::max();
    }
    return std::isnan(whole) ? 0 : whole <= (float)Limits::min() ? Limits::min() : (Integer)whole;
}

} // namespace emulation

/* Barriers and votes */

inline void __syncthreads(int line = __builtin_LINE())
{
    emulation::wait_for_block(line, false);
}

inline int __syncthreads_or(int vote, int line = __builtin_LINE())
{
    return emulation::wait_for_block(line, vote != 0) > 0;
}

inline void __syncwarp(unsigned mask = UINT32_MAX, int line = __builtin_LINE())
{
    emulation::ballot(mask, false, line);
}

inline void __threadfence()
{
}

inline unsigned __ballot_sync(unsigned mask, int vote, int line = __builtin_LINE())
{
    return emulation::ballot(mask, vote != 0, line);
}

inline int __any_sync(unsigned mask, int vote, int line = __builtin_LINE())
{
    return __ballot_sync(mask, vote, line) != 0;
}

inline int __all_sync(unsigned mask, int vote, int line = __builtin_LINE())
{
    return __ballot_sync(mask, vote, line) == mask;
}

/* Shuffles, within groups of `width` lanes */

template <typename Value>
Value __shfl_sync(unsigned mask, Value value, uint32_t source,
                  uint32_t width = emulation::WARP_SIZE, int line = __builtin_LINE())
{
    uint32_t first = threadIdx.x / width * width;

    return emulation::value_of_lane(mask, value, first + source % width, line);
}

template <typename Value>
Value __shfl_up_sync(unsigned mask, Value value, uint32_t distance,
                     uint32_t width = emulation::WARP_SIZE, int line = __builtin_LINE())
{
    uint32_t own = threadIdx.x % width;

    return __shfl_sync(mask, value, own >= distance ? own - distance : own, width, line);
}

template <typename Value>
Value __shfl_down_sync(unsigned mask, Value value, uint32_t distance,
                       uint32_t width = emulation::WARP_SIZE, int line = __builtin_LINE())
{
    uint32_t own = threadIdx.x % width;

    return __shfl_sync(mask, value, own + distance < width ? own + distance : own, width, line);
}

template <typename Value>
Value __shfl_xor_sync(unsigned mask, Value value, int distance, int line = __builtin_LINE())
{
    return emulation::value_of_lane(mask, value, threadIdx.x ^ (uint32_t)distance, line);
}

/* Atomics */

template <typename Value> Value atomicAdd(Value *address, emulation::Atomic<Value> value)
{
    return emulation::update(address, [=](Value old) { return old + value; });
}

template <typename Value> Value atomicMax(Value *address, emulation::Atomic<Value> value)
{
    return emulation::update(address, [=](Value old) { return old > value ? old : value; });
}

template <typename Value> Value atomicMin(Value *address, emulation::Atomic<Value> value)
{
    return emulation::update(address, [=](Value old) { return old < value ? old : value; });
}

template <typename Value> Value atomicOr(Value *address, emulation::Atomic<Value> value)
{
    return emulation::update(address, [=](Value old) { return old | value; });
}

/* Bits */

inline int __popc(unsigned bits)
{
    return __builtin_popcount(bits);
}

inline int __clz(unsigned bits)
{
    return bits == 0 ? 32 : __builtin_clz(bits);
}

inline int __ffs(unsigned bits)
{
    return __builtin_ffs((int)bits);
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

inline float __uint_as_float(uint32_t bits)
{
    return float_from_bits(bits);
}

inline uint32_t __float_as_uint(float value)
{
    return bits_of_float(value);
}

inline float __int_as_float(int bits)
{
    return float_from_bits((uint32_t)bits);
}

inline int __float_as_int(float value)
{
    return (int)bits_of_float(value);
}

/* Arithmetic */

inline float __frcp_rn(float value)
{
    return 1 / value;
}

inline float __fdividef(float dividend, float divisor)
{
    return dividend * (1 / divisor);
}

inline int __float2int_rz(float value)
{
    return emulation::saturate<int>(truncf(value));
}

inline unsigned __float2uint_rz(float value)
{
    return emulation::saturate<unsigned>(truncf(value));
}

inline unsigned __float2uint_rn(float value)
{
    return emulation::saturate<unsigned>(rintf(value));
}

inline unsigned long long __float2ull_rz(float value)
{
    return emulation::saturate<unsigned long long>(truncf(value));
}

inline unsigned long long __float2ull_rn(float value)
{
    return emulation::saturate<unsigned long long>(rintf(value));
}

inline float __ull2float_rn(unsigned long long value)
{
    return (float)value;
}

inline void emulated_sincospi(double half_turns, double *sine, double *cosine)
{
    sincos(fmod(half_turns, 2) * M_PI, sine, cosine);
}
#define sincospi emulated_sincospi
