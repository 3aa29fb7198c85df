/* Finding what a row's adapter does. */
#pragma once

#include "kernels/cuda/device/packs.cuh"

/* NULL for a base row. */
DEVICE const AdapterSite *row_site(RowSites sites, uint32_t row, size_t site)
{
    return sites != nullptr && sites[row] != nullptr ? sites[row] + site : nullptr;
}

DEVICE const float *row_vector(RowSites sites, uint32_t row, SiteVector vector)
{
    const AdapterSite *site = row_site(sites, row, vector.site);

    return site != nullptr && site->vector != nullptr ? site->vector : vector.base;
}

/* NULL if the segment has no LoRA factors for that part. */
DEVICE const AdapterSite *lora_site(const LoraLaunch &lora, const Segment &segment, uint32_t part)
{
    if (segment.sites == nullptr) {
        return nullptr;
    }

    const AdapterSite *site = segment.sites + lora.projection.first_site + part;
    return site->lora_a.data != nullptr ? site : nullptr;
}

DEVICE float *shrunk_slot(const LoraLaunch &lora, size_t row, uint32_t part, uint32_t slice)
{
    return lora.shrunk + (row * SHRUNK_SLOTS + (part * lora.slice_count + slice)) * MAX_LORA_RANK;
}

DEVICE float sum_of_slices(const LoraLaunch &lora, size_t row, uint32_t part, uint32_t rank)
{
    float sum = 0;

    for (uint32_t slice = 0; slice < lora.slice_count; slice++) {
        sum += shrunk_slot(lora, row, part, slice)[rank];
    }
    return sum;
}

DEVICE const float *input_row(const Projection &projection, size_t row)
{
    return projection.input + row * projection.input_width;
}

DEVICE float *output_row(const Projection &projection, size_t row, uint32_t part)
{
    return projection.output + row * projection.output_width + projection.offsets[part];
}

DEVICE uint32_t part_width(const Projection &projection, uint32_t part)
{
    bool is_last = part + 1 == projection.part_count;

    return (is_last ? projection.output_width : projection.offsets[part + 1]) -
           projection.offsets[part];
}
