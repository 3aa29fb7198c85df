/* LoRA's A times some rows. Each result is LANES chains along the input, which are then added. */
#include "kernels/cpu/simd/simd.h"
#include "kernels/cpu/simd/tile.h"

enum {
    SHRINK_RANKS = 4
};

/* Multiplies rows from `first_row` by ranks from `first_rank`, and fetches as much from `ahead`. */
INLINE void dot_tile(DType dtype, size_t rows, size_t ranks, const Shrink *shrink, size_t first_row,
                     size_t first_rank, const char *ahead)
{
    size_t width = shrink->lora_a->columns;
    size_t rank_size = shrink_row_size(shrink->lora_a);
    const char *line = (const char *)shrink->lora_a->data + first_rank * rank_size;
    const float *input = shrink->input + first_row * width;
    Vector sums[SHRINK_ROWS * SHRINK_RANKS];

    UNROLL
    for (size_t sum = 0; sum < rows * ranks; sum++) {
        sums[sum] = vector_broadcast(0);
    }

    for (size_t column = 0; column < width; column += LANES) {
        UNROLL
        for (size_t offset = 0; offset < ranks * line_size(dtype); offset += CACHE_LINE) {
            prefetch_soon(ahead + offset);
        }

        UNROLL
        for (size_t row = 0; row < rows; row++) {
            Vector values = vector_load_up_to(input + row * width + column, width - column);

            UNROLL
            for (size_t rank = 0; rank < ranks; rank++) {
                Vector *sum = &sums[row * ranks + rank];
                *sum = vector_multiply_add(values, vector_load_line(dtype, line + rank * rank_size),
                                           *sum);
            }
        }
        line += line_size(dtype);
        ahead += ranks * line_size(dtype);
    }

    UNROLL
    for (size_t sum = 0; sum < rows * ranks; sum++) {
        float *output = shrink->output + (first_row + sum / ranks) * shrink->output_stride;
        output[first_rank + sum % ranks] = vector_sum(sums[sum]) * shrink->scale;
    }
}

INLINE void dot_all_ranks(DType dtype, size_t rows, const Shrink *shrink, size_t first_row)
{
    const Matrix *lora_a = shrink->lora_a;
    const char *data = lora_a->data;
    size_t rank = 0;

    for (; rank + SHRINK_RANKS <= lora_a->rows; rank += SHRINK_RANKS) {
        size_t next = rank + SHRINK_RANKS;
        const char *ahead =
            next < lora_a->rows ? data + next * shrink_row_size(lora_a) : shrink->next;

        dot_tile(dtype, rows, SHRINK_RANKS, shrink, first_row, rank, ahead != NULL ? ahead : data);
    }
    for (; rank < lora_a->rows; rank++) {
        dot_tile(dtype, rows, 1, shrink, first_row, rank,
                 data + (rank + 1) * shrink_row_size(lora_a));
    }
}

INLINE void dot_all_rows(DType dtype, const Shrink *shrink)
{
    size_t row = 0;

    for (; SHRINK_ROWS > 1 && row + SHRINK_ROWS <= shrink->row_count; row += SHRINK_ROWS) {
        dot_all_ranks(dtype, SHRINK_ROWS, shrink, row);
    }
    for (; row < shrink->row_count; row++) {
        dot_all_ranks(dtype, 1, shrink, row);
    }
}

void SIMD(shrink)(const Shrink *shrink)
{
    SPECIALISE(dot_all_rows, shrink->lora_a->dtype, shrink);
}
