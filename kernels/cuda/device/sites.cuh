/* Finding what a row's adapter does. */
#pragma once

#include "kernels/cuda/device/packs.cuh"

/* Returns NULL for a base row. */
DEVICE const AdapterSite *row_site(RowSites sites, uint32_t row, size_t site)
{
    return sites != nullptr && sites[row] != nullptr ? sites[row] + site : nullptr;
}

DEVICE const float *row_vector(RowSites sites, uint32_t row, SiteVector vector)
{
    const AdapterSite *site = row_site(sites, row, vector.site);

    return site != nullptr && site->vector != nullptr ? site->vector : vector.base;
}
