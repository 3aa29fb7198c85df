/* Cuts a product along its inputs, so that one slice of its weights stays in cache for all rows. */
#pragma once

#include "kernels/cpu/routines.h"

enum {
    STREAM_AHEAD = 2048 /* How far ahead a panel is fetched while it is read, in bytes. */
};

/* Returns where the inputs from `first`, a multiple of SMALLEST_GROUP, start in a panel. */
static inline const char *lines_at(const Matrix *matrix, size_t panel, size_t first)
{
    WeightFormat format = matrix->format;
    size_t offset = is_quantized(format) ? codes_offset(format, first) - group_header_size(format)
                                         : first * line_size(matrix->dtype);

    return (const char *)matrix->data + panel * panel_size(matrix) + offset;
}

/* Returns the inputs of one slice. Slices are equally deep, in multiples of SMALLEST_GROUP. */
static inline size_t slice_depth(const Matrix *matrix)
{
    size_t inputs = matrix->columns;

    return round_up(divide_up(inputs, divide_up(inputs, SLICE_INPUTS)), SMALLEST_GROUP);
}

static inline void add_slice(Panels panels, size_t first, Prefetcher *prefetcher)
{
    for (size_t panel = panels.first; panel < panels.first + panels.count; panel++) {
        const char *start = lines_at(panels.matrix, panel, first);
        const char *end = lines_at(panels.matrix, panel, first + slice_depth(panels.matrix));

        prefetcher_add(prefetcher, start, (size_t)(end - start));
    }
}

typedef void (*MultiplySlice)(const Product *product, size_t first, size_t depth,
                              Prefetcher *prefetcher);

/*
 * With no more rows than one tile, a product is bound by memory, and streams each panel once. With
 * more it is bound by arithmetic, and fetches the next slice while it multiplies one.
 */
static inline void multiply_in_slices(const Product *product, size_t tile_rows,
                                      MultiplySlice multiply_slice, Prefetcher *prefetcher)
{
    size_t inputs = product->matrix->columns;

    if (product->row_count <= tile_rows) {
        multiply_slice(product, 0, inputs, prefetcher);
        return;
    }

    Panels panels = {product->matrix, product->first_panel, product->panel_count};
    size_t depth = slice_depth(product->matrix);

    for (size_t first = 0; first < inputs; first += depth) {
        if (first + depth < inputs) {
            add_slice(panels, first + depth, prefetcher);
        } else {
            add_slice(product->next, 0, prefetcher);
        }
        multiply_slice(product, first, depth, prefetcher);
        prefetcher_clear(prefetcher);
    }
}
