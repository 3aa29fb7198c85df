/* Whole decode steps, with the host's work, in which every row has its own adapter. */
#include <math.h>
#include <stdio.h>

#include "bench/gpu/measures.h"

enum {
    MIXED,
    SEQUENTIAL,
    NO_ADAPTERS,
    READING,
    CONTENDER_COUNT,
};

static const double MOST_SECONDS[] = {5.8e-3, 6.1e-3, 7.4e-3};
static const double LEAST_SPEEDUP = 20;
static const double LEAST_SHARE = 0.75;

/* Returns the bytes of the experts that `rows` rows leave unused, if they pick at random. */
static double unused_expert_bytes(const ModelConfig *config, size_t rows, size_t values_of_one)
{
    const Mixture *mixture = &config->mixture;
    double share = pow(1 - (double)mixture->chosen / (double)mixture->count, (double)rows);

    return mixture->count > 0 ? share * (double)(config->layer_count * mixture->count *
                                                 values_of_one * sizeof(uint16_t))
                              : 0;
}

/* The least that a mixed step reads: the weights and factors that it uses, and KV. */
static double step_bytes(const Bench *bench, size_t rows)
{
    const EngineInfo *info = engine_info(bench->engine);
    const ModelWeights *model = &info->model;
    const ModelConfig *config = &model->config;
    const Backend *backend = bench->backend;
    size_t unread = config->tied_head ? 0 : backend->matrix_size(&model->matrices[SITE_EMBEDDING]);
    size_t kv = info->kv.page_size / PAGE_TOKENS * bench->sizes->context;
    size_t weights = EXPERT_PARTS * config->hidden_size * config->mixture.width;
    size_t factors = EXPERT_PARTS * (config->hidden_size + config->mixture.width) * RANK;

    return (double)(model->memory.size - unread + rows * (bench->adapter_size + kv)) -
           unused_expert_bytes(config, rows, weights) -
           (double)rows * unused_expert_bytes(config, 1, factors);
}

static Status report_rows(Bench *bench, size_t rows, double seconds[CONTENDER_COUNT])
{
    Contender contenders[] = {
        [MIXED] = {run_step, &(StepJob){bench->engine, bench->adapted, rows}},
        [SEQUENTIAL] = {run_step,
                        &(StepJob){bench->engine, bench->adapted, rows, .sequential = true}},
        [NO_ADAPTERS] = {run_step, &(StepJob){bench->engine, bench->base, rows}},
        [READING] = {read_weights, bench},
    };
    TRY(time_in_turns(contenders, CONTENDER_COUNT, bench->sizes->rounds, seconds));

    double bandwidth = bandwidth_of(bench, seconds[READING]);
    printf("%4zu %8.2f %11.2f %12.2f %7.2f %6.0f %9.0f %13.1fx %14.0f%%\n", rows,
           seconds[MIXED] * 1e3, seconds[SEQUENTIAL] * 1e3, seconds[NO_ADAPTERS] * 1e3,
           step_bytes(bench, rows) / bandwidth * 1e3, bandwidth / 1e9,
           (double)rows / seconds[MIXED], seconds[SEQUENTIAL] / seconds[MIXED],
           seconds[NO_ADAPTERS] / seconds[MIXED] * 100);
    return success();
}

static void judge_rows(Bench *bench, StepSize size, const double seconds[CONTENDER_COUNT])
{
    size_t rows = bench->sizes->rows[size];
    char name[64];

    snprintf(name, sizeof name, "a %zu-row decode step", rows);
    judge_time(bench->verdicts, name, seconds[MIXED], MOST_SECONDS[size]);

    if (size == STEP_USUAL) {
        snprintf(name, sizeof name, "%zu rows against sequential sub-batches", rows);
        judge_speedup(bench->verdicts, name, seconds[SEQUENTIAL] / seconds[MIXED], LEAST_SPEEDUP);

        snprintf(name, sizeof name, "%zu rows against no adapters", rows);
        judge_share(bench->verdicts, name, seconds[NO_ADAPTERS] / seconds[MIXED], LEAST_SHARE);
    }
}

Status report_decode(Bench *bench)
{
    double seconds[STEP_SIZE_COUNT][CONTENDER_COUNT];
    bool is_measured[STEP_SIZE_COUNT];

    printf("\nDecode, with %zu tokens of context; ms for a step\n\n"
           "rows    mixed  sequential  no adapters   floor   GB/s  tokens/s  vs sequential  "
           "vs no adapters\n",
           bench->sizes->context);

    for (StepSize size = 0; size < STEP_SIZE_COUNT; size++) {
        Status status = report_rows(bench, bench->sizes->rows[size], seconds[size]);

        note_failure(bench->verdicts, "a decode step", status);
        is_measured[size] = !failed(status);
    }

    if (bench->workload->most_base_seconds > 0 && is_measured[STEP_SMALL]) {
        char name[64];

        snprintf(name, sizeof name, "%zu rows without adapters", bench->sizes->rows[STEP_SMALL]);
        putchar('\n');
        judge_time(bench->verdicts, name, seconds[STEP_SMALL][NO_ADAPTERS],
                   bench->workload->most_base_seconds);
    }
    if (bench->workload->has_all_measures) {
        putchar('\n');
        for (StepSize size = 0; size < COUNT_OF(MOST_SECONDS); size++) {
            if (is_measured[size]) {
                judge_rows(bench, size, seconds[size]);
            }
        }
    }
    return success();
}

Status time_decode(Bench *bench, size_t rows, Rounds rounds, double *seconds)
{
    StepJob step = {bench->engine, bench->adapted, rows};

    return time_in_turns(&(Contender){run_step, &step}, 1, rounds, seconds);
}
