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

static void check_scalar_without_norm(Backend *backend, size_t width)
{
    static const float scalar = 0.3F;
    size_t count = ROWS * width;
    const float *residual = random_floats(count, 3);
    const float *values = random_floats(count, 1);
    Norm norm = {
        .residual = device_upload(backend, residual, count),
        .values = device_upload(backend, values, count),
        .width = width,
        .added_scale = 1,
        .scalar = device_upload(backend, &scalar, 1),
    };

    device_run(backend, plan, (Operation){.norm = &norm}, NULL);
    const float *sums = device_download(backend, norm.residual, count);
    const float *copies = device_download(backend, norm.values, count);

    for (size_t index = 0; index < count; index++) {
        expect_close(sums[index], (residual[index] + values[index]) * scalar, 0);
        expect_close(copies[index], sums[index], 0);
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
        check_scalar_without_norm(backend, widths[index]);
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

START_TEST(gate_takes_the_factors_of_each_rows_token)
{
    static const uint32_t kept[] = {4, 0, 3};
    static const uint32_t zeros[5];
    static const SamplerSettings greedy[COUNT_OF(kept)];
    Plan gating = {.tokens.count = COUNT_OF(zeros),
                   .token_ids = zeros,
                   .positions = zeros,
                   .page_tables = zeros,
                   .table_count = 1,
                   .outputs.count = COUNT_OF(kept),
                   .output_tokens = kept,
                   .samplers = greedy};
    Backend *backend = device_open();
    Sampled sampled[COUNT_OF(kept)];

    for (size_t round = 0; round < 2 * COUNT_OF(widths); round++) {
        size_t width = widths[round / 2];
        size_t stride = 2 * width + 1;
        bool is_for_outputs = round % 2;
        const Batch *batch = is_for_outputs ? &gating.outputs : &gating.tokens;
        size_t count = batch->count * width;
        const float *gates = random_floats(count, 4);
        const float *factors = random_floats(gating.tokens.count * stride, 2);
        Gate gate = {batch,
                     (Activation)(round / 2 % 2),
                     device_upload(backend, gates, count),
                     device_blank(backend, count),
                     width,
                     device_upload(backend, factors, gating.tokens.count * stride) + width,
                     stride};

        /* A batch is told by its address, so the plan must not be copied. */
        EXPECT_OK(run_operation(backend, &gating, (Operation){.gate = &gate}, sampled));
        const float *actual = device_download(backend, gate.output, count);

        for (size_t index = 0; index < count; index++) {
            size_t token = is_for_outputs ? kept[index / width] : index / width;
            double factor = factors[token * stride + width + index % width];

            expect_close(actual[index], activate(gate.activation, gates[index]) * factor, 3e-6);
        }
    }
    device_close(backend);
}
END_TEST

/* Returns a random term, and adds its share of the result to `expected`. */
static Term random_term(Backend *backend, const Merge *merge, size_t variant, double *expected)
{
    size_t width = merge->width;
    size_t count = ROWS * merge->run_count * width;
    const float *values = random_floats(count, 3);
    const float *weight = variant % 2 ? random_floats(width, 2) : NULL;
    const float *gates = variant / 2 % 2 ? random_floats(ROWS, variant < 8 ? 3 : 200) : NULL;

    for (size_t first = 0; first < count; first += width) {
        double squares = 0;
        for (size_t index = first; index < first + width; index++) {
            squares += (double)values[index] * values[index];
        }

        double scale = merge->scale;
        scale /= weight != NULL ? sqrt(squares / (double)width + merge->epsilon) : 1;
        scale /= gates != NULL ? 1 + exp(-(double)gates[first / width / merge->run_count]) : 1;
        for (size_t index = first; index < first + width; index++) {
            expected[index] += values[index] * scale * (weight != NULL ? weight[index - first] : 1);
        }
    }
    return (Term){device_upload(backend, values, count),
                  {weight != NULL ? device_upload(backend, weight, width) : NULL},
                  gates != NULL ? device_upload(backend, gates, ROWS) : NULL};
}

START_TEST(merge_with_every_mix_of_norms_and_gates)
{
    Backend *backend = device_open();

    for (size_t round = 0; round < 16; round++) {
        size_t width = widths[round * 3 % COUNT_OF(widths)];
        Merge merge = {&plan.tokens, .run_count = width < 100 ? 1 + round % 3 : 1, .width = width,
                       .epsilon = 0.01F, .scale = 0.7F};
        size_t count = ROWS * merge.run_count * width;
        double *expected = test_allocate(count, sizeof *expected);

        merge.terms[0] = random_term(backend, &merge, round, expected);
        merge.terms[1] = random_term(backend, &merge, round / 4, expected);
        merge.output = merge.terms[round % 2].values;
        device_run(backend, plan, (Operation){.merge = &merge}, NULL);

        const float *actual = device_download(backend, merge.output, count);
        for (size_t index = 0; index < count; index++) {
            expect_close(actual[index], expected[index], 3e-6);
        }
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
    tcase_add_test(tests, gate_takes_the_factors_of_each_rows_token);
    tcase_add_test(tests, merge_with_every_mix_of_norms_and_gates);
    tcase_add_test(tests, logits_are_scaled_and_capped);
    tcase_add_test(tests, embed_and_gather_copy_exactly);
}
