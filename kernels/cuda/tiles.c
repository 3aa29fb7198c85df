#include "kernels/cuda/tiles.h"

#include "common/sizes.h"

enum {
    /* A block that finds no tile still takes time, so a graph has blocks for only so many. */
    USUAL_GRAPH_BLOCKS = 32
};

/* Cuts each run of `shortest` to `longest` rows into tiles of up to `size`, and counts them. */
static uint32_t cut_runs(const AdapterSite *const *sites, uint32_t row_count, uint32_t shortest,
                         uint32_t longest, uint32_t size, Tile *tiles)
{
    uint32_t written = 0;

    for (uint32_t first = 0, end = 1; first < row_count; first = end++) {
        while (end < row_count && sites[end] == sites[first]) {
            end++;
        }

        bool is_wanted = end - first >= shortest && end - first <= longest;
        for (uint32_t row = first; row < end && is_wanted; row += size) {
            tiles[written++] = (Tile){sites[first], row, (uint16_t)smaller(size, end - row)};
        }
    }
    return written;
}

Tiles tiles_write(const AdapterSite *const *sites, uint32_t row_count, Tile *tiles)
{
    uint32_t small = cut_runs(sites, row_count, 1, SMALL_TILE_ROWS, SMALL_TILE_ROWS, tiles);
    uint32_t large =
        cut_runs(sites, row_count, SMALL_TILE_ROWS + 1, row_count, TILE_TOKENS, tiles + small);

    return (Tiles){tiles, small + large, small, small + large};
}

/*
 * A block of the large expand has half the outputs, so large tiles pay once they halve the count.
 * There are then at most a fifth as many as rows. For example, 128 rows over 4 adapters are 8 large
 * tiles, and over 32 adapters they are 32 small ones.
 */
Tiles tiles_write_for_graph(const AdapterSite *const *sites, uint32_t row_count, Tile *tiles)
{
    uint32_t large = cut_runs(sites, row_count, 1, row_count, TILE_TOKENS, tiles);
    uint32_t small = cut_runs(sites, row_count, 1, row_count, SMALL_TILE_ROWS, tiles);
    uint32_t quarter = row_count / SMALL_TILE_ROWS;
    bool are_large = 2 * large <= small;
    uint32_t written =
        are_large ? cut_runs(sites, row_count, 1, row_count, TILE_TOKENS, tiles) : small;

    memset(tiles + written, 0, (row_count - written) * sizeof *tiles);
    return are_large ? (Tiles){tiles, quarter, 0, quarter}
                     : (Tiles){tiles, row_count, row_count,
                               (uint32_t)larger(USUAL_GRAPH_BLOCKS, quarter)};
}
