/* Top-p sampling from logits that are on the device. */
#include <math.h>
#include <stdio.h>

#include "bench/gpu/measures.h"
#include "bench/gpu/repeats.h"
#include "tests/harness/random.h"

enum {
    LOGIT_SETS = 16 /* The logits of 32 rows are 16 MB, so these hold five times an H100's L2. */
};

static const double MOST_SECONDS = 0.1e-3;

/* With these, a row of 128,256 normal logits keeps some hundreds or thousands of candidates. */
static const float DEVIATION = 2.5F;
static const float TEMPERATURE = 0.7F;
static const float TOP_P = 0.9F;

/* In (0, 1). */
static double random_draw(void)
{
    return ((double)random_below(UINT32_MAX) + 0.5) / UINT32_MAX;
}

/* By Box and Muller's method. */
static float random_normal(void)
{
    double radius = sqrt(-2 * log(random_draw()));

    return (float)(radius * cos(2 * M_PI * random_draw()));
}

static size_t set_count(const Bench *bench)
{
    return bench->sizes->rows[STEP_USUAL] * bench->workload->dimensions->vocab_size;
}

static Status fill_logits(Bench *bench)
{
    size_t count = set_count(bench);
    float *logits = test_allocate(count, sizeof *logits);

    for (size_t index = 0; index < count; index++) {
        logits[index] = DEVIATION * random_normal();
    }
    return bench_fill(bench, &bench->logits, LOGIT_SETS * count * sizeof *logits,
                      (Tensor){DTYPE_F32, 1, count, logits});
}

static void sample(Bench *bench, size_t repeat)
{
    const float *logits = (float *)bench->logits.data + repeat % LOGIT_SETS * set_count(bench);

    bench->backend->sample(bench->backend,
                           &(Sample){logits, bench->workload->dimensions->vocab_size});
}

static Status time_with(Bench *bench, size_t rows, SamplerSettings settings, Rounds rounds,
                        double *seconds)
{
    SamplerSettings *samplers = test_allocate(rows, sizeof *samplers);
    Repeated operation = {decode_plan(rows), sample};

    for (size_t row = 0; row < rows; row++) {
        samplers[row] = settings;
        samplers[row].draw = random_draw();
    }
    operation.plan.samplers = samplers;

    if (bench->logits.data == NULL) {
        TRY(fill_logits(bench));
    }
    return time_repeated(bench, &operation, rounds, seconds);
}

Status time_sampling(Bench *bench, size_t rows, Rounds rounds, double *seconds)
{
    return time_with(bench, rows, (SamplerSettings){.temperature = TEMPERATURE, .top_p = TOP_P},
                     rounds, seconds);
}

Status report_sampling(Bench *bench)
{
    size_t rows = bench->sizes->rows[STEP_USUAL];
    double top_p = 0;
    double greedy = 0;

    TRY(time_sampling(bench, rows, bench->sizes->rounds, &top_p));
    TRY(time_with(bench, rows, (SamplerSettings){0}, bench->sizes->rounds, &greedy));

    printf("\nSampling of %zu rows: %.1f us for top-p %g at temperature %g, %.1f us for greedy\n",
           rows, top_p * 1e6, TOP_P, TEMPERATURE, greedy * 1e6);
    judge_time(bench->verdicts, "top-p sampling", top_p, MOST_SECONDS);
    return success();
}
