/* What vector.h and tile.h need of an instruction set, for the NEON of every 64-bit Arm. */
#pragma once

#include <arm_neon.h>
#include <stdint.h>
#include <string.h>

#include "common/weight_format.h"

enum {
    REGISTER_LANES = 4,

    TILE_SUMS = 6,
    PRODUCT_ROWS = 6,
    ATTENTION_ROWS = 6,
    SHRINK_ROWS = 1,

    /* The prefetch distance in bytes, when six panels are read at once. */
    BLOCK_STREAM_AHEAD = 2048,

    ROWS_WORTH_WIDENING = 64, /* Widening competes with the multiplications. */
};

/* The number of panels in a tile, indexed by its number of rows. */
static const uint8_t product_panels[1 + PRODUCT_ROWS] = {0, 3, 2, 1, 1, 1, 1};
static const uint8_t attention_panels[1 + ATTENTION_ROWS] = {0, 4, 2, 1, 1, 1, 1};

typedef float32x4_t Register;
typedef uint32x4_t RegisterBits;
typedef int32x4_t RegisterIntegers;

static inline Register register_broadcast(float value)
{
    return vdupq_n_f32(value);
}

static inline Register register_multiply_add(Register first, Register second, Register addend)
{
    return vfmaq_f32(addend, first, second);
}

static inline RegisterIntegers register_load_bytes(const void *source)
{
    uint32_t word;
    memcpy(&word, source, sizeof word);

    /* Each lane shifts its own byte to the top, and back down with its sign. */
    int32x4_t topped = vshlq_s32((int32x4_t)vdupq_n_u32(word), (int32x4_t){24, 16, 8, 0});
    return vshrq_n_s32(topped, 24);
}

/* The table has the top two bytes of each of fp4_values. An index of 255 gives a zero byte. */
static inline Register register_of_fp4(RegisterBits codes)
{
    static const uint16_t tops[16] = {0x0000, 0x3F00, 0x3F80, 0x3FC0, 0x4000, 0x4040,
                                      0x4080, 0x40C0, 0x8000, 0xBF00, 0xBF80, 0xBFC0,
                                      0xC000, 0xC040, 0xC080, 0xC0C0};
    uint8x16x2_t table = {{(uint8x16_t)vld1q_u16(tops), (uint8x16_t)vld1q_u16(tops + 8)}};

    return (Register)vqtbl2q_u8(table, (uint8x16_t)((codes & 0xF) * 0x02020000 + 0x0100FFFF));
}

static inline RegisterBits register_look_up(const uint8_t table[16], RegisterBits indices)
{
    return (RegisterBits)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)indices);
}

static inline Register register_load_halves(const void *source)
{
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(source)));
}

static inline void register_store_halves(void *destination, Register value)
{
    vst1_u8(destination, vreinterpret_u8_f16(vcvt_f16_f32(value)));
}
