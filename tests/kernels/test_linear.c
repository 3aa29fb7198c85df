/* Projections with LoRA, against plain loops in double precision. */
#include <math.h>

#include "tests/harness/device.h"
#include "tests/harness/products.h"

static const size_t row_counts[] = {1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 25, 70};
static const size_t widths[] = {1, 15, 16, 17, 31, 32, 33, 95, 96, 97, 200};
static const size_t ranks[] = {1, 3, 4, 5, 8, 14, 16, 17, 64, 256};

#define TOLERANCE 1e-4

/* An AdapterSite, on the host. */
typedef struct {
    Tensor lora_a;
    Tensor lora_b;
    float scale;
    Tensor weight;
    const float *bias;
    const float *gain;
} Update;

typedef struct {
    bool has_extras;
    bool is_gated;
    DType input_dtype;
    Activation activation;
    WeightFormat format;
    size_t part_count;
    size_t input_width;
    size_t output_width;
    Tensor weights[MAX_LINEAR_PARTS];
    Matrix parts[MAX_LINEAR_PARTS];
    const uint32_t *device_orders[MAX_LINEAR_PARTS];
    const float *biases[MAX_LINEAR_PARTS];
    const float *device_biases[MAX_LINEAR_PARTS];

    Update updates[ADAPTERS + 1][MAX_LINEAR_PARTS];    /* The last is the base's: nothing. */
    AdapterSite sites[ADAPTERS][1 + MAX_LINEAR_PARTS]; /* The parts start at site 1. */

    Batch batch;
} Problem;

/* For base weights and LoRA's factors: see PassLimits. */
static DType factor_dtype(const Problem *problem)
{
    return problem->input_dtype != DTYPE_F32 ? problem->input_dtype : (DType)random_below(3);
}

static void maybe_add_vector(Backend *backend, size_t count, const float **host,
                             const float **device)
{
    if (random_below(2) == 0) {
        *host = random_floats(count, 1);
        *device = device_upload(backend, *host, count);
    }
}

static void add_update(Backend *backend, Problem *problem, size_t adapter, size_t part)
{
    Update *update = &problem->updates[adapter][part];
    AdapterSite *site = &problem->sites[adapter][1 + part];
    size_t inputs = problem->input_width;
    size_t outputs = problem->weights[part].rows;
    size_t rank = PICK(ranks);

    if (random_below(4) > 0) {
        update->lora_a = random_tensor(factor_dtype(problem), rank, inputs, 0.2F);
        update->lora_b = random_tensor(factor_dtype(problem), outputs, rank, 0.2F);
        site->lora_a = device_matrix(backend, &update->lora_a, MATRIX_SHRINK);
        site->lora_b = device_matrix(backend, &update->lora_b, MATRIX_EXPAND);
        site->scale = update->scale = 1 + random_signed();
    }
    if (!problem->has_extras) {
        return;
    }

    maybe_add_vector(backend, outputs, &update->bias, &site->vector);
    maybe_add_vector(backend, outputs, &update->gain, &site->gain);
    if (random_below(2) == 0) {
        update->weight = random_tensor((DType)random_below(3), outputs, inputs, 0.2F);
        site->weight = device_matrix(backend, &update->weight, MATRIX_PRODUCT);
    }
}

static void add_weights(Backend *backend, Problem *problem, size_t part, size_t outputs)
{
    size_t inputs = problem->input_width;
    DType dtype = factor_dtype(problem);

    if (!is_quantized(problem->format)) {
        problem->weights[part] = random_tensor(dtype, outputs, inputs, 0.2F);
        problem->parts[part] = device_matrix(backend, &problem->weights[part], MATRIX_PRODUCT);
        return;
    }

    Tensor coded = random_quantized(problem->format, dtype, outputs, inputs, 0.2F);
    const uint32_t *order = random_below(3) == 0 ? random_order(inputs) : NULL;

    problem->weights[part] = unpacked(&coded, order, problem->input_dtype);
    problem->parts[part] = device_matrix(backend, &coded, MATRIX_PRODUCT);
    problem->device_orders[part] =
        order != NULL ? device_copy(backend, order, inputs * sizeof *order) : NULL;
}

static void add_part(Backend *backend, Problem *problem, size_t part, size_t outputs)
{
    problem->output_width += outputs;
    add_weights(backend, problem, part, outputs);
    maybe_add_vector(backend, outputs, &problem->biases[part], &problem->device_biases[part]);

    for (size_t adapter = 0; adapter < ADAPTERS; adapter++) {
        add_update(backend, problem, adapter, part);
    }
}

static void make_problem(Backend *backend, size_t rows, size_t input_width, size_t first_outputs,
                         Problem *problem)
{
    problem->has_extras = random_below(3) == 0;
    problem->format = random_below(2) == 0 ? random_format() : (WeightFormat){0};
    problem->activation = random_below(2) == 0 ? ACTIVATION_SILU : ACTIVATION_GELU;
    problem->part_count = 1 + random_below(MAX_LINEAR_PARTS);
    problem->is_gated = problem->part_count == 2
                            ? random_below(3) > 0
                            : problem->part_count == 1 && first_outputs % 2 == 0;
    problem->input_width = input_width;
    for (size_t part = 0; part < problem->part_count; part++) {
        add_part(backend, problem, part,
                 part == 0 || problem->is_gated ? first_outputs : PICK(widths));
    }

    problem->batch =
        random_batch(backend, rows, problem->sites, sizeof problem->sites[0], problem->has_extras);
}

static const double *expected_part(const Problem *problem, size_t part, const Update *update,
                                   const double *input)
{
    const Tensor *weight =
        tensor_exists(&update->weight) ? &update->weight : &problem->weights[part];
    const float *bias = update->bias != NULL ? update->bias : problem->biases[part];
    double *expected = test_allocate(weight->rows, sizeof *expected);
    double shrunk[MAX_LORA_RANK] = {0};

    for (size_t rank = 0; rank < update->lora_a.rows; rank++) {
        shrunk[rank] = dot(&update->lora_a, rank, input);
    }

    for (size_t output = 0; output < weight->rows; output++) {
        double sum =
            dot(weight, output, input) + update->scale * dot(&update->lora_b, output, shrunk);

        sum *= update->gain != NULL ? update->gain[output] : 1;
        expected[output] = sum + (bias != NULL ? bias[output] : 0);
    }
    return expected;
}

/* Each factor's error is multiplied by the other. Neither activation's slope passes 1.13. */
static void check_gated(const Problem *problem, const double *gates, const double *ups,
                        const float *actual)
{
    for (size_t output = 0; gates != NULL && output < problem->output_width / 2; output++) {
        double gate = activate(problem->activation, gates[output]);

        expect_close(actual[output], gate * ups[output],
                     TOLERANCE * (fabs(gate) + 1.13 * fabs(ups[output]) + TOLERANCE));
    }
}

static void check_row(const Problem *problem, size_t row, const float *input, const float *actual)
{
    const Update *updates = problem->updates[adapter_of(&problem->batch, row)];
    const double *rounded = rounded_to(problem->input_dtype, input, problem->input_width);
    const double *expected[MAX_LINEAR_PARTS] = {0};

    for (size_t part = 0; part < problem->part_count; part++) {
        expected[part] = expected_part(problem, part, &updates[part], rounded);

        for (size_t output = 0; output < problem->weights[part].rows && !problem->is_gated;
             output++) {
            expect_close(*actual++, expected[part][output], TOLERANCE);
        }
    }

    if (problem->is_gated) {
        size_t width = problem->output_width / 2;

        check_gated(problem, expected[0], expected[1] != NULL ? expected[1] : expected[0] + width,
                    actual);
    }
}

static size_t result_width(const Problem *problem)
{
    return problem->is_gated ? problem->output_width / 2 : problem->output_width;
}

static const float *project(Backend *backend, const Problem *problem, const Batch *batch,
                            const float *input)
{
    size_t count = batch->count * result_width(problem);
    Linear linear = {
        .batch = batch,
        .parts = problem->parts,
        .biases = problem->device_biases,
        .part_count = problem->part_count,
        .first_site = 1,
        .input = device_upload(backend, input, batch->count * problem->input_width),
        .output = device_blank(backend, batch->count * problem->output_width),
        .gated = problem->is_gated ? device_blank(backend, count) : NULL,
        .activation = problem->activation,
    };

    memcpy(linear.input_orders, problem->device_orders, sizeof linear.input_orders);
    device_run(backend, (Plan){.tokens = *batch}, (Operation){.linear = &linear}, NULL);
    return device_download(backend, problem->is_gated ? linear.gated : linear.output, count);
}

static void check_row_alone(Backend *backend, const Problem *problem, size_t row,
                            const float *input, const float *in_batch)
{
    Batch alone = batch_of_row(&problem->batch, row);

    ck_assert_mem_eq(project(backend, problem, &alone, input), in_batch,
                     result_width(problem) * sizeof(float));
}

static void check_linear(Backend *backend, DType input_dtype, size_t rows, size_t width,
                         size_t first_outputs)
{
    Problem *problem = test_allocate(1, sizeof *problem);

    problem->input_dtype = input_dtype;
    make_problem(backend, rows, width, first_outputs, problem);

    const float *input = random_floats(rows * width, 1);
    const float *actual = project(backend, problem, &problem->batch, input);
    for (size_t row = 0; row < rows; row++) {
        check_row(problem, row, input + row * width, actual + row * result_width(problem));
    }

    if (input_dtype != DTYPE_F32 || !backend->narrows_activations) {
        size_t row = random_below(rows);

        check_row_alone(backend, problem, row, input + row * width,
                        actual + row * result_width(problem));
    }
}

static Backend *open_for_inputs(DType dtype)
{
    PassLimits limits = device_limits();

    limits.input_dtype = dtype;
    limits.has_input_orders = true;
    return device_open_with(limits);
}

START_TEST(sizes_below_at_and_above_each_tile)
{
    DType dtype = (DType)_i;
    Backend *backend = open_for_inputs(dtype);

    for (size_t round = 0; round < (backend->narrows_activations ? 4 : 8) * COUNT_OF(row_counts);
         round++) {
        test_seed((uint64_t)1000 * dtype + round);
        size_t inputs = PICK(widths);
        check_linear(backend, dtype, row_counts[round % COUNT_OF(row_counts)], inputs,
                     PICK(widths));
    }
    device_close(backend);
}
END_TEST

START_TEST(sizes_that_cross_blocks_and_slices)
{
    DType dtype = (DType)_i;
    Backend *backend = open_for_inputs(dtype);

    for (size_t round = 0; round < (backend->narrows_activations ? 2 : 8); round++) {
        test_seed((uint64_t)1000 * dtype + round);
        check_linear(backend, dtype, 101, 1201, PICK(widths));
        check_linear(backend, dtype, 6, 1201, PICK(widths));
        check_linear(backend, dtype, 6, 40, 2053);
        check_linear(backend, dtype, 50, 40, 2053);
        check_linear(backend, dtype, 531, 33, PICK(widths));
        check_linear(backend, dtype, 20, 256, PICK(widths)); /* Panels of whole memory pages. */
    }
    device_close(backend);
}
END_TEST

START_TEST(quantised_weights_read_back_exactly)
{
    Backend *backend = device_open();

    for (size_t round = 0; round < 100; round++) {
        size_t columns = PICK(widths) + 100 * random_below(4);
        Tensor coded = random_quantized(random_format(), DTYPE_BF16, 19, columns, 1);
        bool is_integer =
            backend->multiplies_integers && coded.format.codes != CODES_FP8 && round % 2 == 0;
        Matrix matrix =
            device_matrix(backend, &coded, is_integer ? MATRIX_INTEGER : MATRIX_PRODUCT);
        float *values = test_allocate(coded.rows * columns, sizeof *values);

        EXPECT_OK(backend->read_matrix(backend, &matrix, 0, coded.rows, values));
        for (size_t index = 0; index < coded.rows * columns; index++) {
            expect_close(values[index], tensor_at(&coded, index / columns, index % columns), 0);
        }
    }
    device_close(backend);
}
END_TEST

enum {
    OUTPUTS = 19,
    COLUMNS = 160
};

/* Each row of the input picks one column, so the product shows every weight as it was unpacked. */
static void check_unpacking(Backend *backend, DType dtype, Tensor coded)
{
    Tensor expected = unpacked(&coded, NULL, dtype);
    float *identity = test_allocate((size_t)COLUMNS * COLUMNS, sizeof *identity);
    Problem *problem = test_allocate(1, sizeof *problem);

    for (size_t column = 0; column < COLUMNS; column++) {
        identity[column * COLUMNS + column] = 1;
    }
    problem->part_count = 1;
    problem->input_width = COLUMNS;
    problem->output_width = OUTPUTS;
    problem->parts[0] = device_matrix(backend, &coded, MATRIX_PRODUCT);

    const float *actual = project(backend, problem, &(Batch){COLUMNS}, identity);
    for (size_t index = 0; index < (size_t)COLUMNS * OUTPUTS; index++) {
        expect_close(actual[index], tensor_at(&expected, index % OUTPUTS, index / OUTPUTS), 0);
    }
}

START_TEST(a_product_rounds_each_quantised_weight_as_its_formula_does)
{
    Backend *backend = open_for_inputs((DType)_i);

    for (Codes codes = CODES_INT8; codes <= CODES_FP4; codes++) {
        for (DType scale_dtype = DTYPE_F32; scale_dtype <= DTYPE_BF16; scale_dtype++) {
            WeightFormat format = {(uint8_t)codes, (uint8_t)scale_dtype, SMALLEST_GROUP_SHIFT};

            /* The second scale makes most weights subnormal in f16. */
            check_unpacking(backend, (DType)_i,
                            random_quantized(format, (DType)_i, OUTPUTS, COLUMNS, 3));
            check_unpacking(backend, (DType)_i,
                            random_quantized(format, (DType)_i, OUTPUTS, COLUMNS, 1e-4F));
        }
    }
    device_close(backend);
}
END_TEST

/* The scales run from MXFP4's smallest, which is subnormal, to the largest that the type allows. */
START_TEST(mxfp4_keeps_its_weights_over_the_range_of_its_scales)
{
    enum {
        GROUPS = COLUMNS / SMALLEST_GROUP
    };
    DType dtype = (DType)_i;
    Backend *backend = open_for_inputs(dtype);
    Tensor coded = random_quantized(MXFP4, dtype, OUTPUTS, COLUMNS, 1);
    int exponents = 127 + (dtype == DTYPE_F16 ? 13 : 125);

    for (size_t index = 0; index < (size_t)OUTPUTS * GROUPS; index++) {
        int exponent = (int)index * exponents / (OUTPUTS * GROUPS - 1) - 127;

        dtype_store(DTYPE_BF16, coded_row(MXFP4, COLUMNS, coded.data, index / GROUPS).scales,
                    index % GROUPS, ldexpf(1, exponent));
    }
    check_unpacking(backend, dtype, coded);
    device_close(backend);
}
END_TEST

void add_tests(TCase *tests)
{
    int input_dtypes = device_is_cuda() ? DTYPE_BF16 + 1 : DTYPE_F32 + 1;

    skip_without_device();
    tcase_add_loop_test(tests, sizes_below_at_and_above_each_tile, DTYPE_F32, input_dtypes);
    tcase_add_loop_test(tests, sizes_that_cross_blocks_and_slices, DTYPE_F32, input_dtypes);
    tcase_add_loop_test(tests, a_product_rounds_each_quantised_weight_as_its_formula_does,
                        device_is_cuda() ? DTYPE_F16 : DTYPE_F32, input_dtypes);
    tcase_add_loop_test(tests, mxfp4_keeps_its_weights_over_the_range_of_its_scales,
                        device_is_cuda() ? DTYPE_F16 : DTYPE_F32, input_dtypes);
    tcase_add_test(tests, quantised_weights_read_back_exactly);
}
