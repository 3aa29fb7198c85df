#include "worker/weights/quantize.h"

#include <math.h>
#include <stdlib.h>

#include "common/sizes.h"

#define LARGEST_BYTE 127.0F
#define ROUNDER 0x1.8p23F /* Adding this constant to a small float rounds it to a whole number. */

static void load_group(DType dtype, const void *source, size_t first, size_t count, float *values)
{
    uint16_t bfloats[SMALLEST_GROUP] = {0};

    if (dtype != DTYPE_BF16) {
        for (size_t index = 0; index < SMALLEST_GROUP; index++) {
            values[index] = index < count ? dtype_load(dtype, source, first + index) : 0;
        }
        return;
    }

    /* Most models are bf16, so that type has a loop which the compiler can vectorise. */
    memcpy(bfloats, (const char *)source + first * sizeof *bfloats, count * sizeof *bfloats);
    for (size_t index = 0; index < SMALLEST_GROUP; index++) {
        values[index] = float_from_bits((uint32_t)bfloats[index] << 16);
    }
}

/* Returns a bf16 scale that is never zero, and is rounded up so that no weight is clipped. */
static uint16_t choose_scale(const float *values)
{
    uint32_t largest = 0; /* Floats without their sign compare in the same order as their bits. */

    for (size_t index = 0; index < SMALLEST_GROUP; index++) {
        uint32_t magnitude = bits_of_float(fabsf(values[index]));
        largest = magnitude > largest ? magnitude : largest;
    }
    return (uint16_t)larger((bits_of_float(float_from_bits(largest) / LARGEST_BYTE) + 0xFFFF) >> 16,
                            1);
}

static void round_row(const Tensor *tensor, const void *source, CodedRow row)
{
    for (size_t first = 0; first < tensor->columns; first += SMALLEST_GROUP) {
        size_t count = smaller(SMALLEST_GROUP, tensor->columns - first);
        float values[SMALLEST_GROUP];
        int8_t codes[SMALLEST_GROUP];

        load_group(tensor->dtype, source, first, count, values);
        uint16_t scale = choose_scale(values);

        for (size_t index = 0; index < SMALLEST_GROUP; index++) {
            float exact = values[index] / float_from_bits((uint32_t)scale << 16);
            codes[index] = (int8_t)(exact + ROUNDER - ROUNDER);
        }
        memcpy(row.codes + first, codes, count);
        memcpy(row.scales + first / SMALLEST_GROUP * sizeof scale, &scale, sizeof scale);
    }
}

typedef struct {
    const Tensor *rounded;
    TensorSink sink;
} Transfer;

static Status round_rows(void *context, TensorRows rows)
{
    const Transfer *transfer = context;
    const Tensor *rounded = transfer->rounded;
    const Tensor *source = rounded->source;

    void *coded = calloc(rows.count, tensor_row_size(rounded));
    if (coded == NULL) {
        return out_of_memory("quantising a matrix");
    }

    for (size_t index = 0; index < rows.count; index++) {
        round_row(source, (const char *)rows.data + index * tensor_row_size(source),
                  coded_row(rounded->format, rounded->columns, coded, index));
    }
    rows.data = coded;

    Status status = transfer->sink.receive(transfer->sink.context, rows);
    free(coded);
    return status;
}

static Status stream_rounded(const Tensor *rounded, TensorSink sink)
{
    return tensor_read(rounded->source, (TensorSink){round_rows, &(Transfer){rounded, sink}});
}

Tensor quantize_int8(const Tensor *source)
{
    return (Tensor){source->dtype,
                    source->rows,
                    source->columns,
                    .stream = stream_rounded,
                    .source = (void *)source,
                    .format = {CODES_INT8, DTYPE_BF16, SMALLEST_GROUP_SHIFT}};
}
