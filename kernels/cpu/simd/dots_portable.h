/* What integer_product.c needs of an instruction set, for any processor. */
#pragma once

#include "kernels/cpu/simd/vector.h"

enum {
    DOT_SUMS = 2,
    DOT_ROWS = 2,
    DOTS_TAKE_SIGNED_WEIGHTS = false, /* The inputs are signed in any case. */
};

/* The panels of a tile, by its rows. */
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

/* The same for weights below 16. At most eight calls add up, and `finish_nibbles` follows them. */
INLINE RegisterIntegers dot_nibbles(RegisterIntegers sums, RegisterBits weights,
                                    RegisterBits inputs)
{
    return dot_bytes(sums, weights, inputs);
}

INLINE RegisterIntegers finish_nibbles(RegisterIntegers sums)
{
    return sums;
}
