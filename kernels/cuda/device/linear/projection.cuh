/* What the kernels that follow a base product share. */
#pragma once

#include "kernels/cuda/device/linear/launches.h"
#include "kernels/cuda/device/sites.cuh"

HOST_AND_DEVICE inline bool is_gated(const Projection &projection)
{
    return projection.gated.width > 0;
}

HOST_AND_DEVICE inline uint32_t part_width(const Projection &projection, uint32_t part)
{
    bool is_last = part + 1 == projection.part_count;

    return (is_last ? projection.output_width : projection.offsets[part + 1]) -
           projection.offsets[part];
}

DEVICE float *output_row(const Projection &projection, size_t row, uint32_t part)
{
    return projection.output + row * projection.output_width + projection.offsets[part];
}

inline uint32_t tile_blocks(const LoraLaunch &lora)
{
    return std::min(lora.tile_count, lora.most_blocks);
}

/* Calls `visit` with each tile of this block, in a grid that is tile_blocks wide. */
template <typename Visit> DEVICE void for_own_tiles(const LoraLaunch &lora, Visit visit)
{
    NO_UNROLL
    for (uint32_t index = blockIdx.x; index < lora.tile_count; index += gridDim.x) {
        uint4 words = load_fresh((const uint4 *)&lora.tiles[index]);
        Tile tile;

        memcpy(&tile, &words, sizeof tile);
        if (tile.count == 0) {
            break;
        }
        visit(tile);
    }

    /* The other blocks may have had nothing to wait for. */
    if (is_first_block()) {
        await_earlier_kernels();
    }
}

/* Returns NULL if the tile has no LoRA factors for that part. */
DEVICE const AdapterSite *lora_site(const LoraLaunch &lora, const Tile &tile, uint32_t part)
{
    if (tile.sites == nullptr) {
        return nullptr;
    }

    const AdapterSite *site = tile.sites + lora.projection.first_site + part;
    return site->lora_a.data != nullptr ? site : nullptr;
}

/* Returns the tile's own A. For experts it is cut from a stack: see operands/experts.h. */
DEVICE Matrix lora_a_of(const AdapterSite &site, const Tile &tile)
{
    Matrix lora_a = site.lora_a;
    size_t rank = site.lora_b.columns;

    if (lora_a.rows > rank) {
        lora_a.data = (char *)lora_a.data +
                      tile.expert * rank * padded(lora_a.columns) * dtype_size(lora_a.dtype);
    }
    lora_a.rows = rank;
    return lora_a;
}

/* Returns where the tile's `width` outputs start in each line of B. */
DEVICE uint32_t first_of_lora_b(const Matrix &lora_b, const Tile &tile, uint32_t width)
{
    return lora_b.rows > width ? tile.expert * width : 0;
}

DEVICE float *shrunk_slot(const LoraLaunch &lora, size_t row, uint32_t part, uint32_t slice)
{
    return lora.shrunk + (row * SHRUNK_SLOTS + (part * lora.slice_count + slice)) * MAX_LORA_RANK;
}

/* All the loads are issued before the first is used. */
DEVICE float sum_of_slices(const LoraLaunch &lora, size_t row, uint32_t part, uint32_t rank)
{
    const float *first = shrunk_slot(lora, row, part, 0) + rank;
    float slices[SHRUNK_SLOTS];
    float sum = 0;

    UNROLL
    for (size_t slice = 0; slice < SHRUNK_SLOTS; slice++) {
        slices[slice] = slice < lora.slice_count ? first[slice * MAX_LORA_RANK] : 0;
    }
    for (float slice : slices) {
        sum += slice;
    }
    return sum;
}

/* What is left to apply to one part of a row once LoRA is added. Either pointer may be NULL. */
struct GainAndBias {
    const float *gain;
    const float *bias;

    /* `sites` is the row's adapter, or NULL. */
    DEVICE GainAndBias(const Projection &projection, const AdapterSite *sites, uint32_t part)
        : gain(nullptr), bias(projection.biases[part])
    {
        if (sites != nullptr) {
            const AdapterSite &site = sites[projection.first_site + part];

            gain = site.gain;
            bias = site.vector != nullptr ? site.vector : bias;
        }
    }

    DEVICE bool changes_anything() const
    {
        return gain != nullptr || bias != nullptr;
    }

    /* `expert` is 0 in a dense projection. */
    DEVICE void apply(Floats &values, uint32_t expert, uint32_t column, uint32_t width) const
    {
        if (!changes_anything()) {
            return;
        }

        uint32_t first = expert * width;
        Floats gains = load_floats(gain, column, gain != nullptr ? width : 0);
        Floats biases = load_floats(bias, first + column, bias != nullptr ? first + width : 0);

        UNROLL
        for (uint32_t index = 0; index < PACK; index++) {
            values.at[index] =
                fmaf(values.at[index], gain != nullptr ? gains.at[index] : 1, biases.at[index]);
        }
    }
};

/* Unlike fminf and fmaxf, these comparisons keep a NaN. */
DEVICE float clamped_gate(Clamp clamp, float gate, float up)
{
    float x = gate > clamp.limit ? clamp.limit : gate;

    up = fabsf(up) > clamp.limit ? copysignf(clamp.limit, up) : up;
    return x / (1 + expf(-clamp.alpha * x)) * (up + 1);
}

/* See activation.h. */
DEVICE Floats gated(const Projection &projection, Floats gates, const Floats &ups)
{
    if (projection.clamp.limit > 0) {
        UNROLL
        for (uint32_t index = 0; index < PACK; index++) {
            gates.at[index] = clamped_gate(projection.clamp, gates.at[index], ups.at[index]);
        }
        return gates;
    }
    return gated(projection.activation, gates, ups);
}
