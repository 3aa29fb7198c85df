/* Mixtures of experts with LoRA, against plain loops in double precision. */
#include <math.h>

#include "tests/harness/device.h"
#include "tests/harness/products.h"

/* Errors in a product's inputs are allowed for on top of this: see Inputs. */
#define TOLERANCE 1e-4

enum {
    FIRST_SITE = 1
};

/* What a test asks for. The rest of its problem is random. */
typedef struct {
    size_t rows;
    size_t hidden_size;
    Mixture mixture;
    DType input_dtype;
    WeightFormat format;
    MatrixUse use;
    size_t rank; /* If it is 0, each update has a random rank, and some are left out. */
} Settings;

/* An AdapterSite, on the host. */
typedef struct {
    Tensor lora_a;
    Tensor lora_b;
    float scale;
} Update;

typedef struct {
    Backend *backend;
    Settings settings;
    Activation activation;
    bool is_in_place;
    Tensor weights[EXPERT_PARTS];
    Matrix parts[EXPERT_PARTS];
    float *biases[EXPERT_PARTS]; /* These and the scales may be NULL. */
    float *expert_scales;
    Update updates[ADAPTERS + 1][EXPERT_PARTS]; /* The last adapter is the base: it has nothing. */
    AdapterSite sites[ADAPTERS][FIRST_SITE + EXPERT_PARTS];

    Batch batch;
    float *logits;
    float *input;
} Problem;

static size_t outputs_of(const Settings *settings, size_t part)
{
    return part == EXPERT_DOWN ? settings->hidden_size : settings->mixture.width;
}

static size_t inputs_of(const Settings *settings, size_t part)
{
    return part == EXPERT_DOWN ? settings->mixture.width : settings->hidden_size;
}

/* Returns the type of a weight or a factor: see PassLimits. */
static DType factor_dtype(const Settings *settings)
{
    return settings->input_dtype != DTYPE_F32 ? settings->input_dtype : (DType)random_below(3);
}

/* A third of the factors are shared by all experts. */
static Tensor random_factor(const Settings *settings, size_t rows, size_t columns)
{
    size_t copies = random_below(3) == 0 ? 1 : settings->mixture.count;

    return random_tensor(factor_dtype(settings), copies * rows, columns, 1 / sqrtf((float)columns));
}

static void add_update(Problem *problem, size_t adapter, size_t part)
{
    static const size_t ranks[] = {1, 3, 4, 8, 16, 17};
    const Settings *settings = &problem->settings;
    Update *updates = problem->updates[adapter];
    AdapterSite *sites = problem->sites[adapter] + FIRST_SITE;
    size_t rank = settings->rank > 0 ? settings->rank : PICK(ranks);

    if (settings->rank == 0 && random_below(4) == 0) {
        return;
    }

    if (part == EXPERT_UP && tensor_exists(&updates[EXPERT_GATE].lora_a) && random_below(2) == 0) {
        rank = updates[EXPERT_GATE].lora_b.columns;
        updates[part].lora_a = updates[EXPERT_GATE].lora_a;
        sites[part].lora_a = sites[EXPERT_GATE].lora_a;
        updates[part].scale = random_below(2) == 0 ? updates[EXPERT_GATE].scale : 0.5F;
    } else {
        updates[part].lora_a = random_factor(settings, rank, inputs_of(settings, part));
        sites[part].lora_a = device_matrix(problem->backend, &updates[part].lora_a, MATRIX_SHRINK);
        updates[part].scale = 1.5F + random_signed();
    }
    updates[part].lora_b = random_factor(settings, outputs_of(settings, part), rank);
    sites[part].lora_b = device_matrix(problem->backend, &updates[part].lora_b, MATRIX_EXPAND);
    sites[part].scale = updates[part].scale;
}

static void add_part(Problem *problem, size_t part)
{
    const Settings *settings = &problem->settings;
    size_t rows = settings->mixture.count * outputs_of(settings, part);
    size_t columns = inputs_of(settings, part);
    float scale = 2 / sqrtf((float)columns);
    DType dtype = factor_dtype(settings);
    bool is_coded = is_quantized(settings->format);
    Tensor weights = is_coded ? random_quantized(settings->format, dtype, rows, columns, scale)
                              : random_tensor(dtype, rows, columns, scale);

    problem->parts[part] = device_matrix(problem->backend, &weights, settings->use);
    problem->weights[part] = is_coded ? unpacked(&weights, NULL, settings->input_dtype) : weights;
    problem->biases[part] = random_below(2) == 0 ? random_floats(rows, 1) : NULL;

    for (size_t adapter = 0; adapter < ADAPTERS; adapter++) {
        add_update(problem, adapter, part);
    }
}

/* Opens a back end whose limits the problem just fits. check_and_close closes it. */
static Problem *open_problem(Settings settings)
{
    Problem *problem = test_allocate(1, sizeof *problem);
    PassLimits limits = device_limits();

    limits.rows = limits.tokens = limits.outputs = settings.rows;
    limits.input_width = limits.hidden_size = settings.hidden_size;
    limits.mixture = settings.mixture;
    limits.input_dtype = settings.input_dtype;
    limits.has_integer_matrices = settings.use == MATRIX_INTEGER;

    problem->backend = device_open_with(limits);
    problem->settings = settings;
    problem->activation = random_below(2) == 0 ? ACTIVATION_SILU : ACTIVATION_GELU;
    if (random_below(3) == 0) {
        problem->settings.mixture.clamp = (Clamp){0.75F, 1.702F};
    }
    problem->expert_scales = random_below(2) == 0 ? random_floats(settings.mixture.count, 1) : NULL;
    problem->is_in_place = random_below(2) == 0;
    for (size_t part = 0; part < EXPERT_PARTS; part++) {
        add_part(problem, part);
    }

    problem->batch = random_batch(problem->backend, settings.rows, problem->sites,
                                  sizeof problem->sites[0], false);
    problem->logits = random_floats(settings.rows * settings.mixture.count, 2);
    problem->input = random_floats(settings.rows * settings.hidden_size, 1);
    return problem;
}

/* Counts the experts that come before this one in a row's choice. */
static size_t place_of(const Mixture *mixture, const float *logits, size_t expert)
{
    size_t place = 0;

    for (size_t other = 0; other < mixture->count; other++) {
        place +=
            logits[other] > logits[expert] || (logits[other] == logits[expert] && other < expert);
    }
    return place;
}

static double weight_of(const Mixture *mixture, const float *logits, size_t expert)
{
    double total = 0;

    for (size_t other = 0; other < mixture->count; other++) {
        if (!mixture->renormalizes || place_of(mixture, logits, other) < mixture->chosen) {
            total += exp((double)logits[other] - logits[expert]);
        }
    }
    return 1 / total;
}

/* Values, and how far from each the device's own may be. */
typedef struct {
    double *values;
    double *errors;
} Estimates;

static Estimates new_estimates(size_t count)
{
    return (Estimates){test_allocate(count, sizeof(double)), test_allocate(count, sizeof(double))};
}

/*
 * A product's inputs after rounding. The device computes activation(gate) * up a little
 * differently, so a value that is close to the middle between two roundings may get either.
 */
typedef struct {
    Estimates for_base;
    Estimates for_lora;
} Inputs;

/* `step` is the scale of an integer input, and 0 for any other. */
static double round_input(DType dtype, float step, double value)
{
    return step > 0 ? rintf((float)value / step) * (double)step : round_to(dtype, value);
}

static Estimates round_inputs(DType dtype, MatrixUse use, Estimates exact, size_t count)
{
    Estimates rounded = new_estimates(count);
    float *floats = test_allocate(count, sizeof *floats);

    for (size_t index = 0; index < count; index++) {
        floats[index] = (float)exact.values[index];
    }

    const float *steps = use == MATRIX_INTEGER ? round_row(floats, count).scales : NULL;
    for (size_t index = 0; index < count; index++) {
        float step = steps != NULL ? steps[index / SMALLEST_GROUP] : 0;
        double value = exact.values[index];
        double error = exact.errors[index];

        rounded.values[index] = round_input(dtype, step, value);
        rounded.errors[index] =
            round_input(dtype, step, value + error) - round_input(dtype, step, value - error);
    }
    return rounded;
}

static Inputs inputs_from(const Settings *settings, Estimates exact, size_t count)
{
    return (Inputs){round_inputs(settings->input_dtype, settings->use, exact, count),
                    round_inputs(settings->input_dtype, MATRIX_PRODUCT, exact, count)};
}

/* Adds `scale` times the product with one expert's `rows` of a stack, or with a shared factor. */
static void add_product(Estimates sums, double scale, const Tensor *stack, size_t expert,
                        size_t rows, Estimates input)
{
    size_t first = stack->rows == rows ? 0 : expert * rows;

    for (size_t row = 0; row < rows; row++) {
        for (size_t column = 0; column < stack->columns; column++) {
            double weight = scale * tensor_at(stack, first + row, column);

            sums.values[row] += weight * input.values[column];
            sums.errors[row] += fabs(weight) * input.errors[column];
        }
    }
}

static void add_projection(Estimates sums, double scale, const Problem *problem, size_t row,
                           size_t expert, size_t part, Inputs inputs)
{
    const Update *update = &problem->updates[adapter_of(&problem->batch, row)][part];
    size_t outputs = outputs_of(&problem->settings, part);
    size_t rank = update->lora_b.columns;

    add_product(sums, scale, &problem->weights[part], expert, outputs, inputs.for_base);
    for (size_t output = 0; problem->biases[part] != NULL && output < outputs; output++) {
        sums.values[output] += scale * problem->biases[part][expert * outputs + output];
    }
    if (rank > 0) {
        Estimates shrunk = new_estimates(rank);

        add_product(shrunk, update->scale, &update->lora_a, expert, rank, inputs.for_lora);
        add_product(sums, scale, &update->lora_b, expert, outputs, shrunk);
    }
}

static Inputs expected_gated(const Problem *problem, size_t row, size_t expert, Inputs inputs)
{
    size_t width = problem->settings.mixture.width;
    Clamp clamp = problem->settings.mixture.clamp;
    Estimates gates = new_estimates(width);
    Estimates ups = new_estimates(width);
    Estimates gated = new_estimates(width);

    add_projection(gates, 1, problem, row, expert, EXPERT_GATE, inputs);
    add_projection(ups, 1, problem, row, expert, EXPERT_UP, inputs);

    for (size_t index = 0; index < width; index++) {
        double gate = activate(problem->activation, gates.values[index]);
        double up = ups.values[index];

        if (clamp.limit > 0) {
            gate = fmin(gates.values[index], clamp.limit);
            gate *= (1 + tanh(clamp.alpha * gate / 2)) / 2;
            up = fmax(-clamp.limit, fmin(up, clamp.limit)) + 1;
        }
        gated.values[index] = gate * up;
        gated.errors[index] = TOLERANCE / 10 * (fabs(gate) + fabs(up));
    }
    return inputs_from(&problem->settings, gated, width);
}

static void check_row(const Problem *problem, size_t row, const float *actual)
{
    const Mixture *mixture = &problem->settings.mixture;
    const float *logits = problem->logits + row * mixture->count;
    size_t width = problem->settings.hidden_size;
    Estimates input = new_estimates(width);
    Estimates expected = new_estimates(width);

    for (size_t column = 0; column < width; column++) {
        input.values[column] = problem->input[row * width + column];
    }

    Inputs inputs = inputs_from(&problem->settings, input, width);
    for (size_t expert = 0; expert < mixture->count; expert++) {
        if (place_of(mixture, logits, expert) < mixture->chosen) {
            double scale = problem->expert_scales != NULL ? problem->expert_scales[expert] : 1;

            add_projection(expected, scale * weight_of(mixture, logits, expert), problem, row,
                           expert, EXPERT_DOWN, expected_gated(problem, row, expert, inputs));
        }
    }
    for (size_t column = 0; column < width; column++) {
        expect_close(actual[column], expected.values[column], TOLERANCE + expected.errors[column]);
    }
}

static bool has_finite_logits(const Problem *problem, size_t row)
{
    size_t count = problem->settings.mixture.count;

    for (size_t expert = 0; expert < count; expert++) {
        if (!isfinite(problem->logits[row * count + expert])) {
            return false;
        }
    }
    return true;
}

/* Returns the operands for a batch whose rows are the problem's from `first_row` on. */
static Experts operands_of(const Problem *problem, const Batch *batch, size_t first_row)
{
    Backend *backend = problem->backend;
    const Settings *settings = &problem->settings;
    size_t width = settings->hidden_size;
    size_t count = settings->mixture.count;
    float *input = device_upload(backend, problem->input + first_row * width, batch->count * width);
    Experts experts = {
        .batch = batch,
        .parts = problem->parts,
        .first_site = FIRST_SITE,
        .mixture = settings->mixture,
        .activation = problem->activation,
        .router_logits =
            device_upload(backend, problem->logits + first_row * count, batch->count * count),
        .input = input,
        .output = problem->is_in_place ? input : device_blank(backend, batch->count * width),
    };

    for (size_t part = 0; part < EXPERT_PARTS; part++) {
        if (problem->biases[part] != NULL) {
            experts.biases[part] =
                device_upload(backend, problem->biases[part], count * outputs_of(settings, part));
        }
    }
    if (problem->expert_scales != NULL) {
        experts.expert_scales = device_upload(backend, problem->expert_scales, count);
    }
    return experts;
}

static const float *mix(const Problem *problem, Experts experts)
{
    device_run(problem->backend, (Plan){.tokens = *experts.batch}, (Operation){.experts = &experts},
               NULL);
    return device_download(problem->backend, experts.output,
                           experts.batch->count * problem->settings.hidden_size);
}

static const float *mix_and_check_choices(const Problem *problem)
{
    const Mixture *mixture = &problem->settings.mixture;
    size_t stride = mixture->chosen + 1;
    size_t count = problem->settings.rows * stride;
    uint16_t *choices = test_allocate(count, sizeof *choices);
    Experts experts = operands_of(problem, &problem->batch, 0);

    experts.choices_stride = stride;
    experts.choices = device_copy(problem->backend, choices, count * sizeof *choices);

    const float *output = mix(problem, experts);
    EXPECT_OK(problem->backend->download(problem->backend, choices, experts.choices,
                                         count * sizeof *choices));

    for (size_t index = 0; index < count; index++) {
        size_t row = index / stride;

        if (index % stride == mixture->chosen) {
            ck_assert_uint_eq(choices[index], 0);
        } else if (has_finite_logits(problem, row)) {
            ck_assert_uint_lt(choices[index], mixture->count);
            ck_assert_uint_eq(
                place_of(mixture, problem->logits + row * mixture->count, choices[index]),
                index % stride);
        } else {
            ck_assert_uint_eq(choices[index], NO_CHOICE);
        }
    }
    return output;
}

/* Checks every row, and that one of them has the same bits alone. */
static void check_and_close(const Problem *problem)
{
    const Settings *settings = &problem->settings;
    size_t width = settings->hidden_size;
    const float *actual = mix_and_check_choices(problem);

    for (size_t row = 0; row < settings->rows; row++) {
        if (has_finite_logits(problem, row)) {
            check_row(problem, row, actual + row * width);
            continue;
        }
        for (size_t column = 0; column < width; column++) {
            ck_assert(isnan(actual[row * width + column]));
        }
    }

    if (settings->input_dtype != DTYPE_F32 || !problem->backend->narrows_activations) {
        size_t row = random_below(settings->rows);
        Batch alone = batch_of_row(&problem->batch, row);

        ck_assert_mem_eq(mix(problem, operands_of(problem, &alone, row)), actual + row * width,
                         width * sizeof(float));
    }
    device_close(problem->backend);
}

static Settings random_settings(DType input_dtype)
{
    static const size_t row_counts[] = {1, 2, 3, 5, 8, 9, 17};
    static const size_t widths[] = {16, 32, 48, 112};
    Settings settings = {.input_dtype = input_dtype};

    settings.rows = PICK(row_counts);
    settings.hidden_size = PICK(widths);
    settings.mixture.width = PICK(widths);
    settings.mixture.count = 1 + random_below(6);
    settings.mixture.chosen = 1 + random_below(smaller(settings.mixture.count, 3));
    settings.mixture.renormalizes = random_below(2) == 0;
    return settings;
}

START_TEST(random_shapes_and_factors)
{
    for (size_t round = 0; round < (device_is_cuda() ? 6 : 30); round++) {
        test_seed((uint64_t)1000 * (size_t)_i + round);
        check_and_close(open_problem(random_settings((DType)_i)));
    }
}
END_TEST

static void check_format(DType input_dtype, Codes codes, MatrixUse use)
{
    for (size_t round = 0; round < (device_is_cuda() ? 1 : 4); round++) {
        test_seed((uint64_t)1000 * input_dtype + (uint64_t)100 * codes + round);
        Settings settings = random_settings(input_dtype);

        settings.format = random_format();
        settings.format.codes = (uint8_t)codes;
        settings.use = use;
        check_and_close(open_problem(settings));
    }
}

START_TEST(quantised_experts)
{
    for (Codes codes = CODES_INT8; codes <= CODES_FP4; codes++) {
        check_format((DType)_i, codes, MATRIX_PRODUCT);
    }
}
END_TEST

START_TEST(integer_experts)
{
    for (Codes codes = CODES_INT8; codes <= CODES_UINT4; codes++) {
        check_format(DTYPE_F32, codes, MATRIX_INTEGER);
    }
    check_format(DTYPE_F32, CODES_FP4, MATRIX_INTEGER);

    /* These rows are longer than one stretch of rounded inputs. */
    Settings settings = {.format = {CODES_INT8, DTYPE_F32, 5}, .use = MATRIX_INTEGER};

    settings.rows = 5;
    settings.hidden_size = 32;
    settings.mixture = (Mixture){3, 2, 1056};
    check_and_close(open_problem(settings));
}
END_TEST

/* gpt-oss has 2,880 inputs, which end in half of one of CUDA's blocks. */
START_TEST(mxfp4_experts_with_the_inputs_of_gpt_oss)
{
    test_seed((uint64_t)_i);
    check_and_close(open_problem((Settings){2, 2880, {2, 1, 32}, (DType)_i, MXFP4, .rank = 1}));
}
END_TEST

START_TEST(long_rows_and_the_largest_rank)
{
    test_seed((uint64_t)_i);
    check_and_close(open_problem((Settings){3, 1040, {2, 1, 16}, (DType)_i}));
    check_and_close(open_problem((Settings){3, 16, {2, 1, 1040}, (DType)_i}));
    check_and_close(open_problem((Settings){4, 32, {3, 2, 16}, (DType)_i, .rank = MAX_LORA_RANK}));
}
END_TEST

START_TEST(the_most_experts)
{
    Mixture mixture = {MAX_EXPERTS, MAX_CHOSEN_EXPERTS, 16};

    test_seed((uint64_t)_i);
    check_and_close(open_problem((Settings){2, 16, mixture, (DType)_i, .rank = 1}));
}
END_TEST

START_TEST(a_tie_goes_to_the_lower_expert)
{
    for (size_t renormalizes = 0; renormalizes < 2; renormalizes++) {
        test_seed(renormalizes);
        Problem *problem = open_problem((Settings){6, 16, {40, 3, 16, renormalizes}, (DType)_i});

        /* The first row has only zeros, of both signs. The others have a few large values. */
        for (size_t index = 0; index < (size_t)6 * 40; index++) {
            float logit = problem->logits[index];

            problem->logits[index] =
                index < 40 ? (index % 2 == 0 ? -0.0F : 0.0F) : 200 + rintf(logit * 0.8F);
        }
        check_and_close(problem);
    }
}
END_TEST

START_TEST(a_row_with_a_logit_that_is_not_finite_gets_nan_alone)
{
    test_seed((uint64_t)_i);
    Problem *problem = open_problem((Settings){9, 32, {4, 2, 16}, (DType)_i});

    problem->logits[0] = NAN;
    problem->logits[2 * 4 + 3] = NAN;
    problem->logits[4 * 4 + 1] = INFINITY;
    problem->logits[8 * 4 + 2] = -INFINITY;
    problem->input[(size_t)2 * 32] = NAN;
    check_and_close(problem);

    /* No expert at all is used here. */
    problem = open_problem((Settings){1, 32, {4, 2, 16}, (DType)_i});
    problem->logits[1] = NAN;
    check_and_close(problem);
}
END_TEST

/* Every row takes expert 2, and none takes the first or the last, whose weights are NaN. */
static void check_crowded(Settings settings)
{
    Problem *problem = open_problem(settings);
    size_t count = settings.mixture.count;

    for (float *logits = problem->logits; logits < problem->logits + settings.rows * count;
         logits += count) {
        logits[2] = 2;
        logits[0] = logits[count - 1] = -3;
    }

    for (size_t part = 0; part < EXPERT_PARTS; part++) {
        const Tensor *weights = &problem->weights[part];
        size_t size = outputs_of(&settings, part) * tensor_row_size(weights);

        memset((char *)weights->data, 0xFF, size);
        memset((char *)weights->data + (count - 1) * size, 0xFF, size);
        problem->parts[part] = device_matrix(problem->backend, weights, MATRIX_PRODUCT);
    }
    check_and_close(problem);
}

START_TEST(one_expert_has_every_row_and_two_have_none)
{
    test_seed((uint64_t)_i);
    check_crowded((Settings){37, 32, {6, 2, 48}, (DType)_i});
    check_crowded((Settings){531, 16, {5, 2, 16}, (DType)_i});
}
END_TEST

/* The operations of a block whose router reads one norm of the stream, and its experts another. */
typedef struct {
    Backend *backend;
    Norm norms[2];
    Linear router;
    Experts experts;
} TwoNorms;

static void issue_two_norms(void *context)
{
    TwoNorms *block = context;

    block->backend->norm(block->backend, &block->norms[0]);
    block->backend->linear(block->backend, &block->router);
    block->backend->norm(block->backend, &block->norms[1]);
    block->backend->experts(block->backend, &block->experts);
}

static void check_two_norms(DType input_dtype, bool keeps_floats)
{
    enum {
        ROWS = 3,
        WIDTH = 32,
        EXPERTS = 4
    };
    static const float *const no_bias[1];
    Problem *problem = open_problem((Settings){ROWS, WIDTH, {EXPERTS, 2, 16}, input_dtype});
    Backend *backend = problem->backend;
    Tensor weights = random_tensor(input_dtype, EXPERTS, WIDTH, 1);
    Matrix router = device_matrix(backend, &weights, MATRIX_PRODUCT);
    float *values = device_blank(backend, (size_t)ROWS * WIDTH);
    float *logits = device_blank(backend, (size_t)ROWS * EXPERTS);
    Plan plan = {.tokens = problem->batch};
    TwoNorms block = {backend, .experts = operands_of(problem, &plan.tokens, 0)};

    for (size_t index = 0; index < 2; index++) {
        SiteVector weight = {device_upload(backend, random_floats(WIDTH, 1), WIDTH)};

        block.norms[index] = (Norm){(float *)block.experts.input, values, weight, WIDTH, 1e-6F};
    }
    block.norms[1].keeps_floats = keeps_floats;
    block.router = (Linear){&plan.tokens, &router, no_bias, 1, .input = values, .output = logits};
    block.experts.router_logits = logits;
    block.experts.input = values;

    plan.token_ids = plan.positions = plan.page_tables = test_allocate(ROWS, sizeof(uint32_t));
    backend->launch(backend, &(Computation){&plan, issue_two_norms, &block});
    EXPECT_OK(backend->collect(backend, NULL));

    const float *actual = device_download(backend, block.experts.output, (size_t)ROWS * WIDTH);
    problem->input = device_download(backend, values, (size_t)ROWS * WIDTH);
    problem->logits = device_download(backend, logits, (size_t)ROWS * EXPERTS);
    for (size_t row = 0; row < ROWS; row++) {
        check_row(problem, row, actual + row * WIDTH);
    }
    device_close(backend);
}

START_TEST(a_norm_may_run_between_the_router_and_the_experts)
{
    test_seed((uint64_t)_i);
    check_two_norms((DType)_i, false);
    check_two_norms((DType)_i, true);
}
END_TEST

void add_tests(TCase *tests)
{
    int input_dtypes = device_is_cuda() ? DTYPE_BF16 + 1 : DTYPE_F32 + 1;

    skip_without_device();
    tcase_add_loop_test(tests, random_shapes_and_factors, DTYPE_F32, input_dtypes);
    tcase_add_loop_test(tests, quantised_experts, DTYPE_F32, input_dtypes);
    tcase_add_loop_test(tests, long_rows_and_the_largest_rank, DTYPE_F32, input_dtypes);
    tcase_add_loop_test(tests, mxfp4_experts_with_the_inputs_of_gpt_oss, input_dtypes - 1,
                        input_dtypes);
    tcase_add_loop_test(tests, the_most_experts, input_dtypes - 1, input_dtypes);
    tcase_add_loop_test(tests, a_tie_goes_to_the_lower_expert, input_dtypes - 1, input_dtypes);
    tcase_add_loop_test(tests, a_row_with_a_logit_that_is_not_finite_gets_nan_alone, DTYPE_F32,
                        input_dtypes);
    tcase_add_loop_test(tests, one_expert_has_every_row_and_two_have_none, DTYPE_F32, input_dtypes);
    tcase_add_loop_test(tests, a_norm_may_run_between_the_router_and_the_experts, DTYPE_F32,
                        input_dtypes);
    if (!device_is_cuda()) {
        tcase_add_test(tests, integer_experts);
    }
}
