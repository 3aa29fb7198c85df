/*
 * Keys and values in 8 bits. A token's key of one KV head is E4M3 codes and one f16 scale, and so
 * is its value. A scale depends on nothing but those numbers, so a token has the same bits in any
 * batch and on any page.
 *
 * A code is widened by putting its sign at the top of an f16, and its other 7 bits under the first
 * bit of the exponent. That is exact, also for subnormals, and gives 1/256 of the E4M3 number:
 *
 *   code   s eeee mmm
 *   f16    s 0eeee mmm0000000
 *
 * The scale multiplies this f16. It makes the number with the largest magnitude the largest code,
 * so the outlier that many keys have is kept to 11 bits. A power of two would round it to 4, and
 * raises SmolLM2-135M's perplexity by 1.2% in place of 0.9%.
 */
#pragma once

#include "common/dtype.h"

#define FP8_WIDENED_UNIT 0x1p-8F
#define FP8_WIDENED_LARGEST (448 * FP8_WIDENED_UNIT)

/* Returns the scale, before it is rounded to f16. It is not finite unless `peak` is. */
HOST_AND_DEVICE static inline float fp8_scale(float peak)
{
    return peak / FP8_WIDENED_LARGEST;
}
