/*
 * Rounds a row of activations for an integer product. Every instruction set gives the same bytes.
 *
 * A group's scale lets the magnitudes of two neighbouring codes add up to 128 at most. Their
 * products with two weights of up to 255 then fit 16 bits, which AVX2's dot product needs.
 *
 * The loops are plain, so that the compiler turns them into vector code. Each step is taken for a
 * whole stretch, because within one group every step would wait for the one before it.
 */
#include <float.h>

#include "kernels/cpu/simd/simd.h"
#include "kernels/cpu/simd/vector.h"

#define LARGEST_CODE 127.0F
#define ROUNDER 0x1.8p23F /* Adding this rounds to an integer, which is left in the low bits. */

/* A scale that is not finite reaches every output, as such an input would in float32. */
static float choose_scale(const float *values)
{
    int32_t largest = 0; /* Magnitudes have the order of their bits, and a NaN's are above all. */

    NO_UNROLL
    for (size_t index = 0; index < SMALLEST_GROUP; index += 2) {
        float pair = fabsf(values[index]) + fabsf(values[index + 1]);
        int32_t magnitude = (int32_t)(bits_of_float(pair) & 0x7FFFFFFF);

        largest = magnitude > largest ? magnitude : largest;
    }

    float scale = float_from_bits((uint32_t)largest) / LARGEST_CODE;
    return scale < FLT_MIN ? FLT_MIN : scale;
}

static void write_codes(const float *restrict values, RoundedGroup *restrict group)
{
    float scale = group->scale;

    NO_UNROLL
    for (size_t index = 0; index < SMALLEST_GROUP; index++) {
        group->codes[index] = (int8_t)bits_of_float(values[index] / scale + ROUNDER);
    }
}

static void add_up_codes(RoundedGroup *group)
{
    int16_t sum = 0;

    NO_UNROLL
    for (size_t index = 0; index < SMALLEST_GROUP; index++) {
        sum = (int16_t)(sum + group->codes[index]);
    }
    group->negated_sum = (float)-sum;
    group->negated_sum_128 = -sum * 128;
}

static void round_groups(const float *values, size_t count, RoundedGroup *groups)
{
    for (size_t index = 0; index < count; index++) {
        groups[index].scale = choose_scale(values + index * SMALLEST_GROUP);
    }
    for (size_t index = 0; index < count; index++) {
        write_codes(values + index * SMALLEST_GROUP, &groups[index]);
    }
    for (size_t index = 0; index < count; index++) {
        add_up_codes(&groups[index]);
    }
}

void SIMD(round_inputs)(const float *values, size_t count, RoundedRows row)
{
    size_t whole = count / SMALLEST_GROUP * SMALLEST_GROUP;

    for (size_t first = 0; first < whole; first += STRETCH_INPUTS) {
        round_groups(values + first, smaller(STRETCH_INPUTS, whole - first) / SMALLEST_GROUP,
                     rounded_group(row, first));
    }
    if (whole < count) {
        float padded[SMALLEST_GROUP] = {0};

        memcpy(padded, values + whole, (count - whole) * sizeof(float));
        round_groups(padded, 1, rounded_group(row, whole));
    }
}
