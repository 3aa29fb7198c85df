#include "tests/harness/random.h"

#include <stdlib.h>

#include "common/buffer.h"
#include "common/random.h"

static Buffer allocations;
static uint64_t random_seed;
static uint64_t random_count;

void *test_allocate(size_t count, size_t size)
{
    void *memory = calloc(larger(count, 1), size);

    if (memory == NULL || failed(buffer_append(&allocations, &memory, sizeof memory))) {
        abort();
    }
    return memory;
}

void test_free_all(void)
{
    for (size_t index = 0; index < allocations.size / sizeof(void *); index++) {
        free(((void **)allocations.data)[index]);
    }
    buffer_free(&allocations);
}

void test_seed(uint64_t seed)
{
    random_seed = random_at(seed, 0);
    random_count = 0;
}

size_t random_below(size_t limit)
{
    return (size_t)(random_at(random_seed, random_count++) % limit);
}

float random_signed(void)
{
    return (float)(2 * random_fraction(random_at(random_seed, random_count++)) - 1);
}

float *random_floats(size_t count, float scale)
{
    return (float *)random_tensor(DTYPE_F32, 1, count, scale).data;
}

Tensor random_tensor(DType dtype, size_t rows, size_t columns, float scale)
{
    void *data = test_allocate(rows * columns, dtype_size(dtype));

    for (size_t index = 0; index < rows * columns; index++) {
        dtype_store(dtype, data, index, random_signed() * scale);
    }
    return (Tensor){dtype, rows, columns, data};
}

WeightFormat random_format(void)
{
    static const uint8_t shifts[] = {5, 5, 6, 7, 8, WHOLE_ROW_SHIFT};
    WeightFormat format = {.codes = (uint8_t)(CODES_INT8 + random_below(CODES_FP4))};

    format.scale_dtype = (uint8_t)random_below(3);
    format.group_shift = shifts[random_below(COUNT_OF(shifts))];
    return format;
}

Tensor random_quantized(WeightFormat format, DType dtype, size_t rows, size_t columns, float scale)
{
    Tensor tensor = {dtype, rows, columns, test_allocate(rows, coded_row_size(format, columns)),
                     .format = format};
    size_t code_count = (size_t)1 << code_bits(format);
    float step = scale / (format.codes == CODES_FP8 ? 200 : (float)code_count / 2);

    for (size_t index = 0; index < rows; index++) {
        CodedRow row = coded_row(format, columns, tensor.data, index);

        for (size_t column = 0; column < columns; column++) {
            uint8_t code = (uint8_t)random_below(code_count);
            bool is_nan = format.codes == CODES_FP8 && code % 128 == 127;

            row.codes[column] = is_nan ? 0 : code;
        }
        for (size_t group = 0; group < group_count(format, columns); group++) {
            dtype_store(format.scale_dtype, row.scales, group, step * random_signed());
            if (has_zeros(format)) {
                row.zeros[group] = (uint8_t)random_below(code_count);
            }
        }
    }
    return tensor;
}

uint32_t *random_order(size_t count)
{
    uint32_t *order = test_allocate(count, sizeof *order);

    for (size_t index = 0; index < count; index++) {
        size_t other = random_below(index + 1);

        order[index] = order[other];
        order[other] = (uint32_t)index;
    }
    return order;
}

/*
 * Decodes FP8 by its definition: a sign, 4 bits of exponent with a bias of 7, and 3 bits of
 * fraction.
 */
static double value_of_fp8(uint8_t code)
{
    int exponent = code >> 3 & 0xF;
    double magnitude =
        exponent == 0 ? (code & 7) / 512.0 : (8 + (code & 7)) * (1 << exponent) / 1024.0;

    return code >= 128 ? -magnitude : magnitude;
}

/* Decodes FP4 in the same way: a sign, 2 bits of exponent with a bias of 1, and 1 of fraction. */
static double value_of_fp4(uint8_t code)
{
    int exponent = code >> 1 & 3;
    double magnitude = exponent == 0 ? (code & 1) / 2.0 : (2 + (code & 1)) * (1 << exponent) / 4.0;

    return code >= 8 ? -magnitude : magnitude;
}

double value_of_code(WeightFormat format, uint8_t code, const uint8_t *zero)
{
    return format.codes == CODES_FP8    ? value_of_fp8(code)
           : format.codes == CODES_FP4  ? value_of_fp4(code)
           : format.codes == CODES_INT8 ? (int8_t)code
                                        : code - *zero;
}

double tensor_at(const Tensor *tensor, size_t row, size_t column)
{
    WeightFormat format = tensor->format;

    if (!is_quantized(format)) {
        return dtype_load(tensor->dtype, tensor->data, row * tensor->columns + column);
    }

    CodedRow coded = coded_row(format, tensor->columns, tensor->data, row);
    size_t group = column >> format.group_shift;
    double steps = value_of_code(format, coded.codes[column], coded.zeros + group);

    return (float)(steps * dtype_load(format.scale_dtype, coded.scales, group));
}
