#include "tests/harness/products.h"

#include <float.h>
#include <math.h>

#include "tests/harness/device.h"

Batch random_batch(Backend *backend, size_t rows, const void *sites, size_t adapter_size,
                   bool has_extras)
{
    Segment *segments = test_allocate(ADAPTERS, sizeof *segments);
    Batch batch = {rows, segments};

    for (size_t first = random_below(2); first < rows && batch.segment_count < ADAPTERS;) {
        size_t count = 1 + random_below(divide_up(rows - first, 2));
        size_t adapter = batch.segment_count++;
        const AdapterSite *copy =
            device_copy(backend, (const char *)sites + adapter * adapter_size, adapter_size);

        segments[adapter] = (Segment){copy, (uint32_t)first, (uint32_t)count, has_extras};
        first += count + random_below(2);
    }
    return batch;
}

size_t adapter_of(const Batch *batch, size_t row)
{
    for (size_t index = 0; index < batch->segment_count; index++) {
        if (row - batch->segments[index].first < batch->segments[index].count) {
            return index;
        }
    }
    return ADAPTERS;
}

Batch batch_of_row(const Batch *batch, size_t row)
{
    size_t adapter = adapter_of(batch, row);
    Segment *segment = test_allocate(1, sizeof *segment);

    if (adapter < ADAPTERS) {
        *segment = batch->segments[adapter];
        segment->first = 0;
        segment->count = 1;
    }
    return (Batch){1, segment, adapter < ADAPTERS};
}

Tensor unpacked(const Tensor *coded, const uint32_t *order, DType dtype)
{
    void *values = test_allocate(coded->rows * coded->columns, dtype_size(dtype));

    for (size_t row = 0; row < coded->rows; row++) {
        for (size_t column = 0; column < coded->columns; column++) {
            size_t input = order != NULL ? order[column] : column;

            dtype_store(dtype, values, row * coded->columns + input,
                        (float)tensor_at(coded, row, column));
        }
    }
    return (Tensor){dtype, coded->rows, coded->columns, values};
}

double dot(const Tensor *tensor, size_t row, const double *values)
{
    double sum = 0;

    for (size_t column = 0; column < tensor->columns; column++) {
        sum += tensor_at(tensor, row, column) * values[column];
    }
    return sum;
}

double round_to(DType dtype, double value)
{
    float stored = 0;

    dtype_store(dtype, &stored, 0, (float)value);
    return dtype_load(dtype, &stored, 0);
}

const double *rounded_to(DType dtype, const float *values, size_t count)
{
    double *rounded = test_allocate(count, sizeof *rounded);

    for (size_t index = 0; index < count; index++) {
        rounded[index] = round_to(dtype, values[index]);
    }
    return rounded;
}

Rounded round_row(const float *values, size_t count)
{
    Rounded row = {test_allocate(count, sizeof(int)),
                   test_allocate(divide_up(count, 32), sizeof(float))};

    for (size_t index = 0; index < count; index += 2) {
        float pair = fabsf(values[index]) + (index + 1 < count ? fabsf(values[index + 1]) : 0);

        row.scales[index / 32] = fmaxf(row.scales[index / 32], fmaxf(pair / 127, FLT_MIN));
    }
    for (size_t index = 0; index < count; index++) {
        row.codes[index] = (int)rintf(values[index] / row.scales[index / 32]);
    }
    return row;
}
