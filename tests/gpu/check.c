/*
 * Checks the CUDA back end against the CPU's: first each operation on its own, then whole mixed
 * batches with their graphs, and in 16 bits that a row alone has the bits it has in its batch. With
 * --tiny it leaves out the large models, and with a number it checks only that case.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "tests/gpu/probe.h"
#include "tests/gpu/route_by_token.h"
#include "tests/gpu/script.h"
#include "tests/harness/random.h"
#include "tests/harness/random_model.h"
#include "worker/engine/state.h" /* To put the probe between the engine and its back end. */

enum {
    SKIPPED = 77
};

typedef struct {
    DType dtype;
    DType kv_dtype;
    size_t longest;
    size_t hidden_size; /* Zero: a random config. */
    size_t query_heads;
    size_t kv_heads;
    size_t head_size;
    size_t window;
    size_t vocab_size; /* Set for the large models. */
    bool is_gemma;     /* It has caps, post-norms and GELU. */
    bool is_gemma_4;
    bool is_quantized;
    bool has_fp8_kv;    /* Its `kv_dtype` is then f16, which the codes widen to. */
    Mixture mixture;    /* If it has experts, both layers have them. */
    DeltaNet delta_net; /* If it has a layer, that is the first. */
} Case;

static const Case cases[] = {
    {DTYPE_F32, DTYPE_F32, 40},
    {DTYPE_F16, DTYPE_F16, 40},
    {DTYPE_BF16, DTYPE_F32, 40},
    {DTYPE_BF16, DTYPE_BF16, 290, 64, 3, 1, 64},
    {DTYPE_F16, DTYPE_F16, 70, 64, 2, 2, 128, 37},
    {DTYPE_BF16, DTYPE_BF16, 40, 48, 2, 1, 256, 20, .is_gemma = true},
    {DTYPE_F16, DTYPE_F16, 40, 136, 2, 1, 64, .is_quantized = true},
    {DTYPE_BF16, DTYPE_BF16, 700, 2304, 8, 4, 256, 300, 32000, .is_gemma = true},
    {DTYPE_BF16, DTYPE_BF16, 700, 2048, 32, 8, 64, 0, 32000, .is_quantized = true},
    {DTYPE_F32, DTYPE_F32, 700, 1280, 10, 2, 128, 0, 9001},
    {DTYPE_F16, DTYPE_F16, 700, 1152, 18, 1, 64, 300, 32000},
    {DTYPE_BF16, DTYPE_BF16, 1500, 4096, 32, 8, 128, 0, 32000},
    {DTYPE_BF16, DTYPE_BF16, 200, 576, 9, 3, 64, 0, 128256},
    {DTYPE_F16, DTYPE_F16, 300, 128, 2, 1, 128, 0, 2000, .has_fp8_kv = true},
    {DTYPE_BF16, DTYPE_BF16, 40, 48, 1, 1, 64, .mixture = {5, 2, 32, true}},
    {DTYPE_BF16, DTYPE_BF16, 700, 1024, 16, 8, 64, 0, 32000, .mixture = {32, 8, 512}},
    {DTYPE_BF16, DTYPE_BF16, 400, 128, 4, 1, 512, 0, 2000},
    {DTYPE_BF16, DTYPE_BF16, 70, 128, 2, 1, 256, 37, 500, .is_gemma_4 = true},

    /* In bf16, rounding alone takes the logits of the first of these just past their bound. */
    {DTYPE_F16, DTYPE_F16, 40, 48, 1, 1, 64, .delta_net = {1, 2, 6, 16, 16, 4}},
    {DTYPE_F16, DTYPE_F16, 700, 1024, 8, 2, 256, 0, 32000, .delta_net = {1, 16, 32, 128, 128, 4}},
};

typedef struct {
    const Case *shape;
    bool is_tiny;
    Script script;
    Buffer record;
    Answers expected[SCRIPT_STEPS];
    Errors errors;
    double batch_error;
} Trial;

static const char *kv_name(const Case *shape)
{
    return shape->has_fp8_kv ? "fp8" : dtype_name(shape->kv_dtype);
}

static ModelConfig config_of(const Case *shape)
{
    if (shape->hidden_size == 0) {
        return random_config();
    }

    ModelConfig config =
        plain_config(shape->hidden_size, shape->query_heads, shape->kv_heads, shape->head_size);
    config.window = shape->window;
    config.slides[0] = config.has_head_norms = shape->window > 0;
    config.vocab_size = shape->vocab_size > 0 ? shape->vocab_size : config.vocab_size;
    config.mixture = shape->mixture;
    config.has_experts[0] = config.has_experts[1] = shape->mixture.count > 0;
    config.delta_net = shape->delta_net;
    config.is_recurrent[0] = config.gates_attention = shape->delta_net.layer_count > 0;

    if (shape->is_gemma) {
        config.has_post_norms = true;
        config.activation = ACTIVATION_GELU;
        config.scales.attention_cap = 5;
        config.scales.logit_cap = 10;
    }
    if (shape->is_gemma_4) {
        add_gemma_4_layers(&config);

        /* Rounding adds up with depth, and the allowed errors are those of a few blocks. */
        config.layer_count = 3;
        config.sharing_layers = 1;
    }
    return config;
}

static Status status_of_step(size_t step, Status status)
{
    char place[32];

    snprintf(place, sizeof place, "step %zu", step);
    return status_within(place, status);
}

static Status compare_tokens(const char *what, size_t output, TokenLogprob own, TokenLogprob wanted)
{
    if (own.token != wanted.token || !(fabsf(own.logprob - wanted.logprob) < 1e-3F)) {
        return failure(STATUS_INTERNAL, "%s: output %zu has token %u at %g, not %u at %g", what,
                       output, own.token, own.logprob, wanted.token, wanted.logprob);
    }
    return success();
}

static Status compare_sampled(const Answers *actual, const Answers *expected)
{
    for (size_t index = 0; index < expected->count; index++) {
        const Sampled *own = &actual->outputs[index];
        const Sampled *wanted = &expected->outputs[index];

        TRY(compare_tokens("sampling", index, (TokenLogprob){own->token, own->logprob},
                           (TokenLogprob){wanted->token, wanted->logprob}));
        if (expected->scores[index]) {
            TRY(compare_tokens("scoring", index, own->scored, wanted->scored));
        }
    }
    return success();
}

static Status probe_step(Trial *trial, size_t step, Engine *engine, bool is_recording)
{
    Answers actual;

    TRY(script_run_step(&trial->script, step, engine,
                        is_recording ? &trial->expected[step] : &actual));
    return is_recording ? success() : compare_sampled(&actual, &trial->expected[step]);
}

static Status run_operations(Trial *trial, Engine *engine)
{
    static const double by_dtype[] = {[DTYPE_F32] = 2e-5, [DTYPE_F16] = 2e-3, [DTYPE_BF16] = 1e-2};
    DType products = engine->info.limits.input_dtype;
    Errors allowed = {by_dtype[products], by_dtype[trial->shape->kv_dtype], 1e-5};
    Probe probe = probe_start(engine->info.model.backend, &trial->record, allowed);
    Status status = success();

    engine->info.model.backend = &probe.table;
    for (size_t step = 0; step < SCRIPT_STEPS && !failed(status); step++) {
        status = status_of_step(step, probe_step(trial, step, engine, probe.is_recording));
    }
    engine->info.model.backend = probe.inner;

    trial->errors = probe.found;
    return status;
}

/* In chunks that grow, so that they fall into different buckets; the last token is decoded. */
static Status run_row_alone(Engine *engine, const StepRow *whole, float *logits)
{
    for (size_t done = 0, chunk = 3; done < whole->token_count; chunk *= 3) {
        size_t count = larger(smaller(chunk, whole->token_count - done - 1), 1);
        StepRow row = {whole->sequence_id, whole->adapter_handle, whole->position + done,
                       whole->tokens + done, count};
        Step step = {"", .rows = &row, .row_count = 1};

        step.logits = logits;
        TRY(step_run(engine, &step));
        TRY(row.status);
        done += count;
    }
    return success();
}

/* `in_batch` still holds the values that it got in its batch. */
static Status check_values_alone(Engine *engine, const StepRow *in_batch)
{
    StepRow row = *in_batch;

    row.values = test_allocate(row.value_count, sizeof(float));
    TRY(step_run(engine, &(Step){"", .rows = &row, .row_count = 1}));
    TRY(row.status);
    return memcmp((char *)row.values, (char *)in_batch->values, row.value_count * sizeof(float)) ==
                   0
               ? success()
               : failure(STATUS_INTERNAL, "a row has other values alone than in its batch");
}

/* The emulation is slow, so there only every fourth row is tried. */
static Status check_rows_alone(const Trial *trial, size_t step, Engine *engine,
                               const Answers *batch)
{
    size_t width = trial->script.model.config.vocab_size;
    float *alone = test_allocate(width, sizeof *alone);

    if (engine->info.model.backend->numerics[0] == '\0') {
        return failure(STATUS_INTERNAL, "the warm-up found that bits depend on the batch");
    }

    for (size_t index = 0; index < trial->script.row_counts[step]; index++) {
        const StepRow *row = &trial->script.rows[step][index];
        const float *in_batch = batch->logits + (row->first_output + row->output_count - 1) * width;
        if (trial->is_tiny && (step + index) % 4 != 1) {
            continue;
        }

        if (row->values != NULL) {
            TRY(check_values_alone(engine, row));
            continue;
        }

        TRY(run_row_alone(engine, row, alone));
        if (memcmp((char *)alone, (const char *)in_batch, width * sizeof(float)) != 0) {
            return failure(STATUS_INTERNAL, "row %zu has other bits alone than in its batch",
                           index);
        }
    }
    return success();
}

static bool promises_bits(const Case *shape)
{
    return shape->dtype != DTYPE_F32 && shape->kv_dtype != DTYPE_F32;
}

static Status run_batch(Trial *trial, size_t step, Engine *engine)
{
    size_t rows = trial->expected[step].count;
    size_t width = trial->script.model.config.vocab_size;
    double allowed = trial->shape->kv_dtype == DTYPE_F32 ? 1e-4 : 3e-2;
    Answers first;
    Answers again;

    TRY(script_run_step(&trial->script, step, engine, &first));
    TRY(compare_rows(first.logits, trial->expected[step].logits, rows, width, allowed,
                     &trial->batch_error));
    TRY(compare_rows(first.values, trial->expected[step].values, first.value_count > 0,
                     first.value_count, allowed, &trial->batch_error));

    /* For a decode step, this is its graph's first run. */
    TRY(script_run_step(&trial->script, step, engine, &again));
    if (memcmp(first.logits, again.logits, rows * width * sizeof(float)) != 0) {
        return failure(STATUS_INTERNAL, "the same batch gives other bits the second time");
    }
    TRY(compare_sampled(&again, &first));
    return promises_bits(trial->shape) ? check_rows_alone(trial, step, engine, &first) : success();
}

static Status run_batches(Trial *trial, Engine *engine)
{
    for (size_t step = 0; step < SCRIPT_STEPS; step++) {
        TRY(status_within("whole passes", status_of_step(step, run_batch(trial, step, engine))));
    }
    return success();
}

static Status run_on(const char *device, Status (*run)(Trial *, Engine *), Trial *trial)
{
    Engine *engine = NULL;
    Status status = script_open(&trial->script, device, kv_name(trial->shape), &engine);

    if (!failed(status)) {
        status = run(trial, engine);
    }
    rig_close(engine);
    return status_within(device, status);
}

static Status run_trial(Trial *trial)
{
    TRY(run_on("cpu", run_operations, trial));
    TRY(run_on("cuda", run_operations, trial));
    return run_on("cuda", run_batches, trial);
}

static bool check_case(const Case *shape, bool is_tiny)
{
    ModelConfig config = config_of(shape);

    config.label_count = 3;
    Trial trial = {shape, is_tiny, script_make(&config, shape->dtype, shape->longest)};

    if (shape->is_quantized) {
        quantize_randomly(&trial.script.model, random_format());
    }
    if (shape->mixture.count > 0) {
        route_by_token(&trial.script);
    }
    Status status = run_trial(&trial);

    printf("%-5s %-5s %6zu %3zu/%zu x %-4zu ", dtype_name(shape->dtype), kv_name(shape),
           config.hidden_size, config.query_heads, config.kv_heads, config.head_size);
    if (failed(status)) {
        printf("FAILED: %s\n", status.message);
    } else {
        printf("%12.1e %10.1e %10.1e %10.1e  %s%s\n", trial.errors.linear, trial.errors.attention,
               trial.errors.others, trial.batch_error,
               promises_bits(shape) ? "same" : "not promised",
               shape->mixture.count > 0           ? ", with experts"
               : shape->delta_net.layer_count > 0 ? ", with a recurrent layer"
                                                  : "");
    }
    fflush(stdout);

    buffer_free(&trial.record);
    test_free_all();
    return !failed(status);
}

int main(int count, char **arguments)
{
    bool is_tiny = count == 2 && strcmp(arguments[1], "--tiny") == 0;
    bool is_one = count == 2 && !is_tiny;
    size_t first = is_one ? strtoul(arguments[1], NULL, 10) : 0;
    size_t end = is_one ? first + 1 : COUNT_OF(cases);
    bool passed = true;
    Backend *backend = NULL;

    if (first >= COUNT_OF(cases)) {
        return SKIPPED;
    }

    log_enable(first == 0 ? LOG_EVERYTHING : LOG_WARNINGS);
    Status status = backend_create("cuda", 0, &backend);
    if (failed(status)) {
        log_write_line(stderr, "cannot check:", status.message);
        return status.code == STATUS_NOT_FOUND ? SKIPPED : EXIT_FAILURE;
    }
    backend->destroy(backend);
    log_enable(LOG_WARNINGS);

    if (first == 0) {
        puts("\nLargest relative L2 error of a row, against the CPU:\n\n"
             "type  KV    hidden heads         projections  attention     others     logits  bits "
             "alone");
        fflush(stdout);
    }
    for (size_t index = first; index < end; index++) {
        test_seed(index);
        if (!is_tiny || cases[index].vocab_size == 0) {
            passed &= check_case(&cases[index], is_tiny);
        }
    }
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
