/*
 * Integer products, against their definition in plain loops. The bits must be equal, which is what
 * lets processors with different dot products share a `numerics_id`.
 */
#include <float.h>
#include <math.h>

#include "tests/harness/device.h"
#include "tests/harness/products.h"

static const Codes kinds[] = {CODES_INT8, CODES_UINT8, CODES_UINT4, CODES_FP4};
static const size_t row_counts[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 17, 70};
static const size_t input_widths[] = {1, 7, 31, 32, 33, 200, 1024, 1201, 2880};
static const size_t output_widths[] = {1, 16, 17, 47, 96, 113};

static float expected_output(const Tensor *weights, size_t output, Rounded input)
{
    WeightFormat format = weights->format;
    CodedRow row = coded_row(format, weights->columns, weights->data, output);
    bool fuses = strcmp(device_name(), "cpu:portable") != 0;
    float sum = 0;

    for (size_t first = 0; first < weights->columns; first += 32) {
        size_t group = first >> format.group_shift;
        double dot = 0;

        for (size_t index = first; index < smaller(first + 32, weights->columns); index++) {
            dot += value_of_code(format, row.codes[index], row.zeros + group) * input.codes[index];
        }

        float scaled = (float)dot * dtype_load(format.scale_dtype, row.scales, group);
        float scale = input.scales[first / 32];
        sum = fuses ? fmaf(scaled, scale, sum) : scaled * scale + sum;
    }
    return sum;
}

static const float *multiply(Backend *backend, const Tensor *weights, const float *input,
                             size_t rows)
{
    static const float *const no_biases[1];
    Matrix matrix = device_matrix(backend, weights, MATRIX_INTEGER);
    Plan plan = {.tokens.count = rows};
    Linear linear = {
        .batch = &plan.tokens,
        .parts = &matrix,
        .biases = no_biases,
        .part_count = 1,
        .input = device_upload(backend, input, rows * weights->columns),
        .output = device_blank(backend, rows * weights->rows),
    };

    device_run(backend, plan, (Operation){.linear = &linear}, NULL);
    return device_download(backend, linear.output, rows * weights->rows);
}

static void check_product(Backend *backend, const Tensor *weights, const float *input, size_t rows)
{
    const float *actual = multiply(backend, weights, input, rows);

    for (size_t row = 0; row < rows; row++) {
        Rounded rounded = round_row(input + row * weights->columns, weights->columns);

        for (size_t output = 0; output < weights->rows; output++) {
            expect_close(*actual++, expected_output(weights, output, rounded), 0);
        }
    }
}

static Backend *open_for_integers(void)
{
    PassLimits limits = device_limits();

    limits.has_integer_matrices = true;
    return device_open_with(limits);
}

static Tensor random_integers(Codes codes, size_t rows, size_t columns)
{
    WeightFormat format = random_format();

    format.codes = (uint8_t)codes;
    return random_quantized(format, DTYPE_F32, rows, columns, 1);
}

START_TEST(sizes_below_at_and_above_each_tile)
{
    Backend *backend = open_for_integers();

    for (size_t round = 0; round < 3 * COUNT_OF(row_counts); round++) {
        test_seed((uint64_t)1000 * kinds[_i] + round);
        size_t rows = row_counts[round % COUNT_OF(row_counts)];
        size_t inputs = PICK(input_widths);
        Tensor weights = random_integers(kinds[_i], PICK(output_widths), inputs);

        check_product(backend, &weights, random_floats(rows * inputs, 3), rows);
    }
    device_close(backend);
}
END_TEST

/* Equal inputs both round up, to 64, which with a weight of 255 is the most that a pair makes. */
START_TEST(the_largest_codes_overflow_nothing)
{
    static const float pairs[][2] = {{63.5F, 63.5F}, {-63.5F, -63.5F}, {127, 0},
                                     {0, -127},      {0, 0},           {1e-40F, 0}};
    static const uint8_t codes[] = {0, 7, 127, 128, 255};
    Backend *backend = open_for_integers();
    Tensor weights = random_integers(kinds[_i], COUNT_OF(codes), 64);
    float input[COUNT_OF(pairs)][64];

    for (size_t output = 0; output < COUNT_OF(codes); output++) {
        memset(coded_row(weights.format, 64, weights.data, output).codes,
               codes[output] % (1 << code_bits(weights.format)), 64);
    }
    for (size_t index = 0; index < COUNT_OF(pairs) * 64; index++) {
        input[index / 64][index % 64] = pairs[index / 64][index % 2];
    }
    check_product(backend, &weights, (const float *)input, COUNT_OF(pairs));
    device_close(backend);
}
END_TEST

START_TEST(an_input_that_is_not_finite_spoils_its_own_row_alone)
{
    enum {
        INPUTS = 70,
        OUTPUTS = 20,
    };
    Backend *backend = open_for_integers();
    Tensor weights = random_integers(kinds[_i], OUTPUTS, INPUTS);
    float *input = random_floats((size_t)3 * INPUTS, 1);

    input[5] = NAN;
    input[2 * INPUTS - 1] = -INFINITY;

    const float *actual = multiply(backend, &weights, input, 3);
    for (size_t index = 0; index < (size_t)3 * OUTPUTS; index++) {
        ck_assert((isfinite(actual[index]) != 0) == (index / OUTPUTS == 2));
    }
    device_close(backend);
}
END_TEST

void add_tests(TCase *tests)
{
    skip_without_device();
    tcase_add_loop_test(tests, sizes_below_at_and_above_each_tile, 0, COUNT_OF(kinds));
    tcase_add_loop_test(tests, the_largest_codes_overflow_nothing, 0, COUNT_OF(kinds));
    tcase_add_loop_test(tests, an_input_that_is_not_finite_spoils_its_own_row_alone, 0,
                        COUNT_OF(kinds));
}
