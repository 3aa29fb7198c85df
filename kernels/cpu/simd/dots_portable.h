/* The integer dot products that integer_product.c needs, in plain C for any processor. */
#pragma once

#include "kernels/cpu/simd/vector.h"

enum {
    DOT_SUMS = 2,
    DOT_ROWS = 2,
    DOTS_TAKE_SIGNED_WEIGHTS = false, /* The inputs are always signed. */
};

/* The number of panels in a tile, indexed by its number of rows. */
static const uint8_t dot_panels[1 + DOT_ROWS] = {0, 2, 1};

/* Adds to each lane's sum the products of its four weights with its four inputs. */
INLINE RegisterIntegers dot_bytes(RegisterIntegers sums, RegisterBits weights, RegisterBits inputs)
{
    for (int index = 0; index < 4; index++) {
        sums += (RegisterIntegers)(weights >> 8 * index & 0xFF) *
                ((RegisterIntegers)(inputs << (24 - 8 * index)) >> 24);
    }
    return sums;
}

/* dot_bytes for weights up to 24. Call `finish_nibbles` on the sums after at most eight calls. */
INLINE RegisterIntegers dot_nibbles(RegisterIntegers sums, RegisterBits weights,
                                    RegisterBits inputs)
{
    return dot_bytes(sums, weights, inputs);
}

INLINE RegisterIntegers finish_nibbles(RegisterIntegers sums)
{
    return sums;
}
