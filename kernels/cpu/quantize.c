#include "kernels/cpu/quantize.h"

#include <math.h>

#include "kernels/cpu/layout.h"

#define LARGEST_BYTE 127.0F
#define ROUNDER 0x1.8p23F /* A sum with it has no fraction. */

static void load_group(DType dtype, const void *source, size_t first, size_t count, float *values)
{
    uint16_t bfloats[GROUP_INPUTS] = {0};

    if (dtype != DTYPE_BF16) {
        for (size_t index = 0; index < GROUP_INPUTS; index++) {
            values[index] = index < count ? dtype_load(dtype, source, first + index) : 0;
        }
        return;
    }

    /* The usual type is worth a loop that the compiler can vectorise. */
    memcpy(bfloats, (const char *)source + first * sizeof *bfloats, count * sizeof *bfloats);
    for (size_t index = 0; index < GROUP_INPUTS; index++) {
        values[index] = float_from_bits((uint32_t)bfloats[index] << 16);
    }
}

/* A bf16, rounded up so that no weight is clipped, and never zero. */
static uint16_t choose_scale(const float *values)
{
    uint32_t largest = 0; /* Magnitudes have the order of their bits. */

    for (size_t index = 0; index < GROUP_INPUTS; index++) {
        uint32_t magnitude = bits_of_float(fabsf(values[index]));
        largest = magnitude > largest ? magnitude : largest;
    }
    return (uint16_t)larger((bits_of_float(float_from_bits(largest) / LARGEST_BYTE) + 0xFFFF) >> 16,
                            1);
}

void quantize_row(const Matrix *matrix, size_t row, const void *source)
{
    char *panel = (char *)matrix->data + row / LANES * panel_size(matrix);
    size_t lane = row % LANES;

    for (size_t first = 0; first < matrix->columns; first += GROUP_INPUTS) {
        float values[GROUP_INPUTS];
        int32_t steps[GROUP_INPUTS];

        load_group(matrix->dtype, source, first, smaller(GROUP_INPUTS, matrix->columns - first),
                   values);
        uint16_t scale = choose_scale(values);
        memcpy(panel + scales_offset(first) + lane_slot(DTYPE_BF16, lane) * sizeof scale, &scale,
               sizeof scale);

        for (size_t index = 0; index < GROUP_INPUTS; index++) {
            float exact = values[index] / float_from_bits((uint32_t)scale << 16);
            steps[index] = (int32_t)(exact + ROUNDER - ROUNDER);
        }
        for (size_t index = 0; index < GROUP_INPUTS; index++) {
            panel[line_offset(DTYPE_BF16, true, first) + index * LANES + lane] = (char)steps[index];
        }
    }
}
