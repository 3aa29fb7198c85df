/* The timeline of one layer of a replayed decode step. */
#include "bench/gpu/measures.h"
#include "bench/gpu/trace.h"
#include "tests/harness/random.h"

enum {
    MOST_KERNELS = 8192,
    TRACED_STEPS = 4, /* The first makes the graph, and the last is drawn. */
};

/* A machine that cannot trace is no fault of the worker's. */
static Status go_without(const char *reason)
{
    printf("There is no timeline: %s.\n", reason);
    return success();
}

static Status trace_steps(Bench *bench)
{
    StepJob step = {bench->engine, bench->adapted, bench->sizes->rows[STEP_USUAL]};
    KernelRun *runs = test_allocate(MOST_KERNELS, sizeof *runs);
    size_t count = 0;

    /* So that the graph is made while CUPTI watches. */
    bench_tune(bench, CUDA_EVERY_IDEA);

    for (size_t index = 0; index < TRACED_STEPS; index++) {
        TRY(run_step(&step));

        Status taken = trace_take(runs, MOST_KERNELS, &count);
        if (failed(taken)) {
            return go_without(taken.message);
        }
    }
    return count > 0 ? draw_middle_layer(stdout, runs, count) : go_without("CUPTI saw no kernel");
}

Status report_layer(Bench *bench)
{
    printf("\nOne layer of a replayed %zu-row step, in us. Tracing slows it.\n",
           bench->sizes->rows[STEP_USUAL]);

    Status status = trace_start();
    if (failed(status)) {
        return go_without(status.message);
    }

    status = trace_steps(bench);
    trace_stop();
    return status;
}
