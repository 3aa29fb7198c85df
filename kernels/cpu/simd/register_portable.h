/* What vector.h and tile.h need of an instruction set, for any processor. It uses no FMA. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "common/weight_format.h"

enum {
    REGISTER_LANES = 4,

    TILE_SUMS = 3,
    PRODUCT_ROWS = 3,
    ATTENTION_ROWS = 3,
    SHRINK_ROWS = 1,

    /* The prefetch distance in bytes, when six panels are read at once. */
    BLOCK_STREAM_AHEAD = 2048,

    ROWS_WORTH_WIDENING = 16,
};

/* The number of panels in a tile, indexed by its number of rows. */
static const uint8_t product_panels[1 + PRODUCT_ROWS] = {0, 3, 1, 1};
static const uint8_t attention_panels[1 + ATTENTION_ROWS] = {0, 2, 1, 1};

typedef float Register __attribute__((vector_size(16)));
typedef uint32_t RegisterBits __attribute__((vector_size(16)));
typedef int32_t RegisterIntegers __attribute__((vector_size(16)));

static inline Register register_broadcast(float value)
{
    return (Register){value, value, value, value};
}

static inline Register register_multiply_add(Register first, Register second, Register addend)
{
    return first * second + addend;
}

static inline RegisterIntegers register_load_bytes(const void *source)
{
    const int8_t *bytes = source;

    return (RegisterIntegers){bytes[0], bytes[1], bytes[2], bytes[3]};
}

/* Decodes the FP4 in the low four bits of each lane. The other bits are ignored. */
static inline Register register_of_fp4(RegisterBits codes)
{
    return (Register){fp4_values[codes[0] % 16], fp4_values[codes[1] % 16],
                      fp4_values[codes[2] % 16], fp4_values[codes[3] % 16]};
}

/* Replaces each byte, which is below 16, by that entry of the table. */
static inline RegisterBits register_look_up(const uint8_t table[16], RegisterBits indices)
{
    RegisterBits found = {0};

    for (size_t lane = 0; lane < REGISTER_LANES; lane++) {
        for (int shift = 0; shift < 32; shift += 8) {
            found[lane] |= (uint32_t)table[indices[lane] >> shift & 0xFF] << shift;
        }
    }
    return found;
}

static inline Register register_load_halves(const void *source)
{
    uint16_t halves[REGISTER_LANES];
    memcpy(halves, source, sizeof halves);

    /* Moving the fields into place and scaling fixes the exponent's bias, subnormals included. */
    RegisterBits bits = {halves[0], halves[1], halves[2], halves[3]};
    Register magnitude = (Register)((bits & 0x7FFF) << 13) * 0x1p112F;
    RegisterBits not_finite = (RegisterBits)(magnitude >= 65536.0F) & 0x7F800000;

    return (Register)((RegisterBits)magnitude | not_finite | (bits & 0x8000) << 16);
}

static inline void register_store_halves(void *destination, Register value)
{
    for (size_t lane = 0; lane < REGISTER_LANES; lane++) {
        dtype_store(DTYPE_F16, destination, lane, value[lane]);
    }
}
