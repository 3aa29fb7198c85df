/*
 * LoRA's tiles: runs of neighbouring rows with one adapter, which share a reading of its factors.
 * A small tile has up to 4 rows and a large one up to 16. Each size has its own expand kernel.
 */
#pragma once

#include "kernels/cuda/device/linear/launches.h"

typedef struct {
    const Tile *tiles; /* The small ones come first. A tile without rows ends them early. */
    uint32_t count;
    uint32_t small_count;
    uint32_t most_blocks; /* If there are more tiles than this, a block takes several in turn. */
} Tiles;

/*
 * Both functions write tiles that cover all rows, whose adapters `sites` gives. `tiles` must have
 * room for one for each row. For a graph, the result's numbers follow from `row_count` and from
 * whether the tiles are large, which they all are or none.
 */
Tiles tiles_write(const AdapterSite *const *sites, uint32_t row_count, Tile *tiles);
Tiles tiles_write_for_graph(const AdapterSite *const *sites, uint32_t row_count, Tile *tiles);
