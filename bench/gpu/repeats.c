#include "bench/gpu/repeats.h"

#include "tests/harness/random.h"

enum {
    FULL,
    EMPTY,
    CONTENDER_COUNT,
};

typedef struct {
    Bench *bench;
    const Repeated *operation;
    Sampled *sampled;
    size_t repeats;
    bool was_issued;
} PassJob;

Plan decode_plan(size_t rows)
{
    const uint32_t *zeros = test_allocate(rows, sizeof *zeros);
    uint32_t *indices = test_allocate(rows, sizeof *indices);

    for (uint32_t row = 0; row < rows; row++) {
        indices[row] = row;
    }
    return (Plan){
        .tokens.count = rows,
        .token_ids = zeros,
        .positions = zeros,
        .page_tables = indices,
        .table_count = 1,
        .pages = zeros,
        .page_count = rows,
        .outputs.count = rows,
        .output_tokens = indices,
        .samplers = test_allocate(rows, sizeof(SamplerSettings)),
        .is_decode = true,
    };
}

static void issue_repeats(void *context)
{
    PassJob *pass = context;

    for (size_t repeat = 0; repeat < pass->repeats; repeat++) {
        pass->operation->issue(pass->bench, repeat);
    }
    pass->was_issued = true;
}

/* The repeats pose as the whole model, so that the back end replays them as it would a step. */
static Status run_pass(void *context)
{
    PassJob *pass = context;
    Backend *backend = pass->bench->backend;

    backend->launch(backend, &(Computation){&pass->operation->plan, issue_repeats, pass,
                                            .is_whole_model = pass->repeats > 0});
    TRY(backend->collect(backend, pass->sampled));

    return pass->was_issued
               ? success()
               : failure(STATUS_INTERNAL, "another graph ran in the operation's place");
}

Status time_repeated(Bench *bench, const Repeated *operation, Rounds rounds, double *seconds)
{
    Sampled *sampled = test_allocate(operation->plan.outputs.count, sizeof *sampled);
    size_t repeats = bench->sizes->repeats;
    Contender contenders[] = {
        [FULL] = {run_pass, &(PassJob){bench, operation, sampled, repeats}},
        [EMPTY] = {run_pass, &(PassJob){bench, operation, sampled, 0}},
    };
    double medians[CONTENDER_COUNT];

    /* The model's graphs and this one must never stand in for each other. */
    bench_tune(bench, bench->tuning);
    Status status = time_in_turns(contenders, CONTENDER_COUNT, rounds, medians);
    bench_tune(bench, bench->tuning);
    TRY(status);

    *seconds = (medians[FULL] - medians[EMPTY]) / (double)repeats;
    return success();
}
