/* The operations on single rows, against plain loops in double precision. */
#include <math.h>

#include "tests/harness/device.h"

enum {
    ROWS = 19
};

static const size_t widths[] = {1, 15, 16, 17, 33, 576, 1001, 8200};
static const Plan plan = {.tokens.count = ROWS};

static void check_norm(Backend *backend, size_t width, float added_scale)
{
    size_t count = ROWS * width;
    const float *residual = random_floats(count, 3);
    const float *values = random_floats(count, 1);
    const float *weight = random_floats(width, 2);
    Norm norm = {
        .residual = device_upload(backend, residual, count),
        .values = device_upload(backend, values, count),
        .weight.base = device_upload(backend, weight, width),
        .width = width,
        .epsilon = 0.01F,
        .added_scale = added_scale,
    };

    device_run(backend, plan, (Operation){.norm = &norm}, NULL);
    const float *sums = device_download(backend, norm.residual, count);
    const float *normed = device_download(backend, norm.values, count);

    for (size_t first = 0; first < count; first += width) {
        double squares = 0;
        for (size_t index = first; index < first + width; index++) {
            expect_close(sums[index], residual[index] + values[index] * added_scale, 0);
            squares += (double)sums[index] * sums[index];
        }

        double scale = 1 / sqrt(squares / (double)width + norm.epsilon);
        for (size_t index = first; index < first + width; index++) {
            expect_close(normed[index], sums[index] * scale * weight[index - first], 3e-6);
        }
    }
}

static void check_post_norm(Backend *backend, size_t width)
{
    size_t count = ROWS * width;
    const float *residual = random_floats(count, 3);
    const float *values = random_floats(count, 5);
    const float *weight = random_floats(width, 2);
    Norm norm = {
        .residual = device_upload(backend, residual, count),
        .values = device_upload(backend, values, count),
        .weight.base = device_upload(backend, random_floats(width, 2), width),
        .width = width,
        .epsilon = 0.01F,
        .post_weight.base = device_upload(backend, weight, width),
        .added_scale = 0.5F,
    };

    device_run(backend, plan, (Operation){.norm = &norm}, NULL);
    const float *sums = device_download(backend, norm.residual, count);

    for (size_t first = 0; first < count; first += width) {
        double squares = 0;
        for (size_t index = first; index < first + width; index++) {
            squares += (double)values[index] * values[index];
        }

        double scale = 0.5 / sqrt(squares / (double)width + norm.epsilon);
        for (size_t index = first; index < first + width; index++) {
            expect_close(sums[index],
                         residual[index] + values[index] * scale * weight[index - first], 3e-6);
        }
    }
}

START_TEST(norm)
{
    Backend *backend = device_open();

    for (size_t index = 0; index < COUNT_OF(widths); index++) {
        check_norm(backend, widths[index], 0);
        check_norm(backend, widths[index], 1);
        check_norm(backend, widths[index], 0.22F);
        check_post_norm(backend, widths[index]);
    }
    device_close(backend);
}
END_TEST

/* The rows of its input are one-hot, so the gate gets the weights themselves. */
static void check_gate(Backend *backend, Activation activation, size_t width, float scale)
{
    static const float *const no_biases[2];
    Tensor gates = random_tensor(DTYPE_F32, width, ROWS, scale);
    Tensor ups = random_tensor(DTYPE_F32, width, ROWS, scale);
    Matrix parts[] = {device_matrix(backend, &gates, MATRIX_PRODUCT),
                      device_matrix(backend, &ups, MATRIX_PRODUCT)};
    float input[ROWS][ROWS] = {0};

    for (size_t row = 0; row < ROWS; row++) {
        input[row][row] = 1;
    }

    Linear linear = {
        .batch = &plan.tokens,
        .parts = parts,
        .biases = no_biases,
        .part_count = 2,
        .input = device_copy(backend, input, sizeof input),
        .output = device_blank(backend, 2 * width * ROWS),
        .gated = device_blank(backend, ROWS * width),
        .activation = activation,
    };
    device_run(backend, plan, (Operation){.linear = &linear}, NULL);
    const float *actual = device_download(backend, linear.gated, ROWS * width);

    for (size_t index = 0; index < ROWS * width; index++) {
        double gate = tensor_at(&gates, index % width, index / width);
        double up = tensor_at(&ups, index % width, index / width);
        double expected = activate(activation, gate) * up;

        /* GELU's exponent is rounded, which shows where the result is next to nothing. */
        double floor = activation == ACTIVATION_GELU ? 1e-7 * fabs(up) : 1e-25;
        expect_close(actual[index], expected, 1e-6 * fabs(expected) + floor);
    }
}

START_TEST(gate_over_the_whole_range_of_the_exponential)
{
    Backend *backend = device_open();

    for (size_t index = 0; index < COUNT_OF(widths); index++) {
        check_gate(backend, (Activation)_i, widths[index], 4);
        check_gate(backend, (Activation)_i, widths[index], 200);
    }
    device_close(backend);
}
END_TEST

START_TEST(logits_are_scaled_and_capped)
{
    Backend *backend = device_open();
    Sampled sampled[ROWS];

    for (size_t round = 0; round < 2 * COUNT_OF(widths); round++) {
        size_t width = widths[round / 2];
        const float *logits = random_floats(ROWS * width, round % 4 == 1 ? 1e5F : 200);
        ScaleLogits scale = {device_upload(backend, logits, ROWS * width), width, 0.3F,
                             round % 2 == 0 ? 0 : 30};

        device_run(backend, (Plan){.tokens.count = ROWS, .outputs.count = ROWS},
                   (Operation){.scale_logits = &scale}, sampled);
        const float *actual = device_download(backend, scale.logits, ROWS * width);

        for (size_t index = 0; index < ROWS * width; index++) {
            double scaled = (double)logits[index] * scale.scale;

            expect_close(actual[index], scale.cap > 0 ? 30 * tanh(scaled / 30) : scaled, 1e-5);
        }
    }
    device_close(backend);
}
END_TEST

START_TEST(embed_and_gather_copy_exactly)
{
    static const uint32_t ids[] = {0, 36, 15, 16, 8, 7};
    static const uint32_t kept[] = {5, 1, 2};
    Backend *backend = device_open();
    Sampled sampled[COUNT_OF(kept)];
    size_t width = 151;

    for (size_t round = 0; round < 15; round++) {
        Tensor table = round <= DTYPE_BF16
                           ? random_tensor((DType)round, 37, width, 1)
                           : random_quantized(random_format(), DTYPE_F16, 37, width, 1);
        Matrix matrix = device_matrix(backend, &table, MATRIX_PRODUCT);
        Embed embed = {
            .table = &matrix, .output = device_blank(backend, COUNT_OF(ids) * width), .scale = 4};
        Gather gather = {embed.output, device_blank(backend, COUNT_OF(kept) * width), width};
        Plan copying = {.tokens.count = COUNT_OF(ids),
                        .token_ids = ids,
                        .outputs.count = COUNT_OF(kept),
                        .output_tokens = kept};

        device_run(backend, copying, (Operation){.embed = &embed}, sampled);
        device_run(backend, copying, (Operation){.gather = &gather}, sampled);

        const float *actual = device_download(backend, gather.output, COUNT_OF(kept) * width);
        for (size_t index = 0; index < COUNT_OF(kept) * width; index++) {
            expect_close(actual[index],
                         4 * tensor_at(&table, ids[kept[index / width]], index % width), 0);
        }
    }
    device_close(backend);
}
END_TEST

void add_tests(TCase *tests)
{
    skip_without_device();
    tcase_add_test(tests, norm);
    tcase_add_loop_test(tests, gate_over_the_whole_range_of_the_exponential, ACTIVATION_SILU,
                        ACTIVATION_GELU + 1);
    tcase_add_test(tests, logits_are_scaled_and_capped);
    tcase_add_test(tests, embed_and_gather_copy_exactly);
}
