/* Widening the codes of keys and values, as kernels/fp8.h describes. */
#pragma once

#include "kernels/cuda/device/packs.cuh"
#include "kernels/fp8.h"

/*
 * Returns the two codes in the low half of `codes`, times their scale, as a pair of f16. CUDA's own
 * conversion is one instruction from sm_89 on, but a slow routine on an A100.
 */
DEVICE uint32_t widen_pair(uint32_t codes, uint16_t scale)
{
    uint32_t topped = __byte_perm(codes, 0, 0x1404);
    uint32_t halves = (topped & 0x80008000) | (topped >> 1 & 0x3F803F80);
    __half2_raw product =
        __hmul2(__half2_raw{(uint16_t)halves, (uint16_t)(halves >> 16)}, __half2_raw{scale, scale});

    return product.x | (uint32_t)product.y << 16;
}

/* Returns eight codes as a pack of f16. */
DEVICE uint4 widen_pack(uint32_t first, uint32_t second, uint16_t scale)
{
    return {widen_pair(first, scale), widen_pair(first >> 16, scale), widen_pair(second, scale),
            widen_pair(second >> 16, scale)};
}
