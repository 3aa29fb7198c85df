/*
 * A Vector is LANES floats on every instruction set, held in as many registers as that takes. The
 * kernels are written on it, so their order of operations does not depend on register width.
 */
#pragma once

#include <math.h>
#include <string.h>

#include "kernels/cpu/layout.h"

#include REGISTER_HEADER /* Set by the build. */

#define INLINE static inline __attribute__((always_inline))
#define NO_UNROLL _Pragma("GCC unroll 1")

#ifdef KEEP_LOOPS /* The build may set this. */
#define UNROLL
#define UNROLL_4
#else
#define UNROLL _Pragma("GCC unroll 24")
#define UNROLL_4 _Pragma("GCC unroll 4")
#endif

enum {
    REGISTERS = LANES / REGISTER_LANES
};

typedef struct {
    Register at[REGISTERS];
} Vector;

/* Returns the Vector whose register number `index` is `expression`. */
#define RETURN_EACH(expression)                          \
    Vector result;                                       \
    UNROLL                                               \
    for (size_t index = 0; index < REGISTERS; index++) { \
        result.at[index] = (expression);                 \
    }                                                    \
    return result

INLINE Register register_load(const void *source)
{
    Register value;

    memcpy(&value, source, sizeof value);
    return value;
}

INLINE Register register_select(RegisterBits mask, Register chosen, Register otherwise)
{
    return (Register)(((RegisterBits)chosen & mask) | ((RegisterBits)otherwise & ~mask));
}

INLINE Register register_maximum(Register first, Register second)
{
    return register_select((RegisterBits)(first > second), first, second);
}

/* GCC 14 drops the initial value of `rotated`, and then warns that it is uninitialised. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

/* Lane j gets lane j + `count`, a constant. The compiler makes one shuffle of it. */
INLINE Register register_rotate(Register value, size_t count)
{
    Register rotated = value;

    UNROLL
    for (size_t lane = 0; lane < REGISTER_LANES; lane++) {
        rotated[lane] = value[(lane + count) % REGISTER_LANES];
    }
    return rotated;
}

#pragma GCC diagnostic pop

INLINE Vector vector_broadcast(float value)
{
    RETURN_EACH(register_broadcast(value));
}

INLINE Vector vector_load(const float *source)
{
    RETURN_EACH(register_load(source + index * REGISTER_LANES));
}

INLINE void vector_store(float *destination, Vector value)
{
    UNROLL
    for (size_t index = 0; index < REGISTERS; index++) {
        Register part = value.at[index];
        memcpy(destination + index * REGISTER_LANES, &part, sizeof part);
    }
}

/* Loads at most `count` floats; lanes past them are zero. */
INLINE Vector vector_load_up_to(const float *source, size_t count)
{
    if (count >= LANES) {
        return vector_load(source);
    }

    float padded[LANES] = {0};
    memcpy(padded, source, count * sizeof(float));
    return vector_load(padded);
}

INLINE void vector_store_up_to(float *destination, size_t count, Vector value)
{
    if (count >= LANES) {
        vector_store(destination, value);
        return;
    }

    float padded[LANES];
    vector_store(padded, value);
    memcpy(destination, padded, count * sizeof(float));
}

_Static_assert(DTYPE_COUNT == 3, "a new type needs a branch to load and to store a line");

INLINE Register register_of_line(DType dtype, const char *line, size_t index)
{
    if (dtype == DTYPE_F32) {
        return register_load(line + index * sizeof(Register));
    }
    if (dtype == DTYPE_F16) {
        return register_load_halves(line + index * sizeof(Register) / 2);
    }

#ifdef HAS_BFLOAT_LINES
    return register_load_bfloats(line);
#else
    size_t half = REGISTERS / 2;
    RegisterBits words = (RegisterBits)register_load(line + index % half * sizeof(Register));
    return (Register)(index < half ? words << 16 : words & 0xFFFF0000);
#endif
}

/* Widens a line (see layout.h). */
INLINE Vector vector_load_line(DType dtype, const char *line)
{
    RETURN_EACH(register_of_line(dtype, line, index));
}

/* Widens a line of FP8 keys or values, as kernels/fp8.h describes. */
INLINE Register register_of_fp8_line(const char *line, size_t index)
{
    typedef uint16_t Halves __attribute__((vector_size(2 * REGISTER_LANES)));
    const int8_t *codes = (const int8_t *)line + index * REGISTER_LANES;
    Halves halves = {0};

    /* GCC makes one instruction of this loop, but four of __builtin_convertvector. */
    UNROLL
    for (size_t lane = 0; lane < REGISTER_LANES; lane++) {
        halves[lane] = (uint16_t)codes[lane];
    }

    /* Extending a code has repeated its sign, of which the mask keeps only the top copy. */
    halves = halves << 7 & 0xBF80;
    return register_load_halves(&halves);
}

INLINE Register register_of_integers(RegisterIntegers integers)
{
    return __builtin_convertvector(integers, Register);
}

/* Returns the bf16 nearest to each lane, in the lane's high 16 bits. */
INLINE RegisterBits register_round_to_bfloat(Register value)
{
    RegisterBits bits = (RegisterBits)value;
    RegisterBits rounded = bits + 0x7FFF + (bits >> 16 & 1);
    RegisterBits is_nan = (RegisterBits)((bits & 0x7FFFFFFF) > 0x7F800000);

    return (rounded | is_nan) & 0xFFFF0000;
}

INLINE void vector_store_line(DType dtype, void *line, Vector value)
{
    if (dtype == DTYPE_F32) {
        vector_store(line, value);
    } else if (dtype == DTYPE_F16) {
        for (size_t index = 0; index < REGISTERS; index++) {
            register_store_halves((char *)line + index * sizeof(Register) / 2, value.at[index]);
        }
    } else {
#ifdef HAS_BFLOAT_LINES
        register_store_bfloats(line, register_round_to_bfloat(value.at[0]));
#else
        for (size_t index = 0; index < REGISTERS / 2; index++) {
            RegisterBits words = register_round_to_bfloat(value.at[index]) >> 16 |
                                 register_round_to_bfloat(value.at[index + REGISTERS / 2]);
            memcpy((char *)line + index * sizeof words, &words, sizeof words);
        }
#endif
    }
}

INLINE Vector vector_add(Vector first, Vector second)
{
    RETURN_EACH(first.at[index] + second.at[index]);
}

INLINE Vector vector_subtract(Vector first, Vector second)
{
    RETURN_EACH(first.at[index] - second.at[index]);
}

INLINE Vector vector_multiply(Vector first, Vector second)
{
    RETURN_EACH(first.at[index] * second.at[index]);
}

INLINE Vector vector_divide(Vector first, Vector second)
{
    RETURN_EACH(first.at[index] / second.at[index]);
}

INLINE Vector vector_multiply_add(Vector first, Vector second, Vector addend)
{
    RETURN_EACH(register_multiply_add(first.at[index], second.at[index], addend.at[index]));
}

INLINE Vector vector_maximum(Vector first, Vector second)
{
    RETURN_EACH(register_maximum(first.at[index], second.at[index]));
}

/* Returns `value` in the lanes where key >= threshold, and zero in the others. */
INLINE Vector vector_where_at_least(Vector key, float threshold, Vector value)
{
    RETURN_EACH(
        (Register)((RegisterBits)value.at[index] & (RegisterBits)(key.at[index] >= threshold)));
}

/* Returns `value` in lanes [first, end), and minus infinity in the others. */
INLINE Vector vector_within(Vector value, size_t first, size_t end)
{
    static const float numbers[LANES] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    Vector lane = vector_load(numbers);

    RETURN_EACH(register_select((RegisterBits)(lane.at[index] >= (float)first) &
                                    (RegisterBits)(lane.at[index] < (float)end),
                                value.at[index], register_broadcast(-INFINITY)));
}

/* Adds lane j + 8 to lane j, then j + 4, j + 2 and j + 1. */
INLINE float vector_sum(Vector value)
{
    UNROLL
    for (size_t half = REGISTERS / 2; half > 0; half /= 2) {
        UNROLL
        for (size_t index = 0; index < half; index++) {
            value.at[index] += value.at[index + half];
        }
    }

    Register sums = value.at[0];

    UNROLL
    for (size_t half = REGISTER_LANES / 2; half > 0; half /= 2) {
        sums += register_rotate(sums, half);
    }
    return sums[0];
}

/* The largest of `count` floats, where `count` is a positive multiple of LANES. */
INLINE float largest_of(const float *values, size_t count)
{
    Vector largest = vector_load(values);
    for (size_t index = LANES; index < count; index += LANES) {
        largest = vector_maximum(vector_load(values + index), largest);
    }

    Register lanes = largest.at[0];

    UNROLL
    for (size_t index = 1; index < REGISTERS; index++) {
        lanes = register_maximum(largest.at[index], lanes);
    }
    UNROLL
    for (size_t half = REGISTER_LANES / 2; half > 0; half /= 2) {
        lanes = register_maximum(register_rotate(lanes, half), lanes);
    }
    return lanes[0];
}

/* e^x = 2^n e^r, with |r| <= ln(2) / 2 and a Taylor series for e^r. Exactly zero below -87. */
INLINE Register register_exponential(Register x)
{
    static const float series[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};
    const Register rounder = register_broadcast(0x1.8p23F); /* Adding this rounds to an integer. */

    RegisterBits underflows = (RegisterBits)(x < -87.0F);
    x = register_select((RegisterBits)(x > 88.0F), register_broadcast(88.0F), x);

    Register shifted = register_multiply_add(x, register_broadcast(1.44269504F), rounder);
    Register n = shifted - rounder;

    /* ln(2) in two pieces; the first has so few bits that its product is exact. */
    Register r = register_multiply_add(n, register_broadcast(-0.693359375F), x);
    r = register_multiply_add(n, register_broadcast(2.12194440e-4F), r);

    Register sum = register_broadcast(1.0F / 5040);
    UNROLL
    for (size_t term = 0; term < COUNT_OF(series); term++) {
        sum = register_multiply_add(sum, r, register_broadcast(series[term]));
    }

    Register power = (Register)(((RegisterBits)shifted + 127) << 23);
    return (Register)((RegisterBits)(sum * power) & ~underflows);
}

INLINE Vector vector_exponential(Vector x)
{
    RETURN_EACH(register_exponential(x.at[index]));
}

/* Returns x / (1 + e^-z). */
INLINE Vector times_sigmoid(Vector x, Vector z)
{
    Vector decay = vector_exponential(vector_subtract(vector_broadcast(0), z));

    return vector_divide(x, vector_add(vector_broadcast(1), decay));
}

/* cap * tanh(x / cap), where tanh(y) = 1 - 2 / (e^2y + 1). */
INLINE Vector vector_cap(Vector x, float cap)
{
    RETURN_EACH(cap - 2 * cap / (register_exponential(x.at[index] * (2 / cap)) + 1));
}
