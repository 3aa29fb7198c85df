/* Decode speed on a GPU. docs/gpu.md gives the method. With --tiny it only shows that it runs. */
#include <stdio.h>
#include <stdlib.h>

#include "bench/gpu/read.h"
#include "bench/gpu/weights.h"
#include "common/log.h"
#include "common/system.h"
#include "tests/support/random.h"
#include "tests/support/random_model.h"
#include "tests/support/rig.h"
#include "worker/engine/step.h"

enum {
    MOST_ROWS = 64,
    RANK = 16,
    TARGET_ROWS = 32,
    MOST_ROUNDS = 15,
};

typedef enum {
    MIXED,
    SEQUENTIAL,
    NO_ADAPTERS,
    FLOOR,
    CONTENDERS,
} Contender;

typedef struct {
    const char *name;
    size_t layers;
    size_t hidden_size;
    size_t intermediate_size;
    size_t query_heads;
    size_t kv_heads;
    size_t head_size;
    size_t vocab_size;
    size_t context;
    size_t rounds;
    bool tied_head;
    bool has_targets;
} Workload;

static const Workload tiny = {"A tiny shape", 1, 64, 128, 2, 1, 64, 128, 3, 1};
static const Workload real[] = {
    {"Llama-3.2-1B", 16, 2048, 8192, 32, 8, 64, 128256, 128, MOST_ROUNDS, .tied_head = true},
    {"Llama-3.1-8B", 32, 4096, 14336, 32, 8, 128, 128256, 128, MOST_ROUNDS, .has_targets = true},
};

typedef struct {
    const Workload *workload;
    Engine *engine;
    cudaStream_t stream;
    void *sink; /* device, for the kernel that only reads */
    size_t adapter_size;
    uint32_t *tokens;
    StepRow adapted[MOST_ROWS];
    StepRow base[MOST_ROWS];
    bool missed_a_target;
} Bench;

static Status check(cudaError_t error)
{
    return error == cudaSuccess ? success()
                                : failure(STATUS_INTERNAL, "%s", cudaGetErrorString(error));
}

static Status run_rows(Engine *engine, StepRow *rows, size_t count, bool sequential)
{
    TRY(step_run(engine, &(Step){"", .rows = rows, .row_count = count, .sequential = sequential}));

    for (size_t index = 0; index < count; index++) {
        TRY(rows[index].status);
    }
    return success();
}

/* Leaves the row set to decode one token, which it can do again and again. */
static Status prefill(const Bench *bench, uint64_t id, uint64_t handle, StepRow *row)
{
    size_t context = bench->workload->context;

    *row = (StepRow){id, handle, .tokens = bench->tokens + id, .token_count = context};
    TRY(run_rows(bench->engine, row, 1, false));

    *row = (StepRow){id, handle, context, bench->tokens + id + context, 1};
    return success();
}

static Status set_up(Bench *bench)
{
    const Workload *workload = bench->workload;
    size_t sequences = (size_t)2 * MOST_ROWS;
    EngineOptions options = {.kv_tokens = sequences * (workload->context + PAGE_TOKENS)};
    ModelConfig config = plain_config(workload->hidden_size, workload->query_heads,
                                      workload->kv_heads, workload->head_size);

    config.layer_count = workload->layers;
    config.intermediate_size = workload->intermediate_size;
    config.vocab_size = workload->vocab_size;
    config.tied_head = workload->tied_head;

    ModelData model = noise_model(&config);
    TRY(rig_open("cuda", 0, &model, &options, &bench->engine));
    TRY(check(cudaStreamCreateWithFlags(&bench->stream, cudaStreamNonBlocking)));
    TRY(check(cudaMalloc(&bench->sink, sizeof(uint32_t))));

    bench->tokens = test_allocate(sequences + workload->context, sizeof(uint32_t));
    for (size_t index = 0; index < sequences + workload->context; index++) {
        bench->tokens[index] = (uint32_t)random_below(config.vocab_size);
    }

    for (size_t row = 0; row < MOST_ROWS; row++) {
        AdapterData adapter = noise_adapter(&model, RANK);

        TRY(rig_load_adapter(bench->engine, &adapter));
        TRY(prefill(bench, row, adapter_handle(&adapter.digest), &bench->adapted[row]));
        TRY(prefill(bench, MOST_ROWS + row, 0, &bench->base[row]));

        for (size_t site = 0; row == 0 && site < adapter.site_count; site++) {
            bench->adapter_size += tensor_size(&adapter.updates[site].lora_a) +
                                   tensor_size(&adapter.updates[site].lora_b);
        }
    }
    return success();
}

/* The least that a mixed step reads: all weights but an untied embedding, adapters, and KV. */
static double step_bytes(const Bench *bench, size_t rows)
{
    const EngineInfo *info = engine_info(bench->engine);
    const ModelWeights *model = &info->model;
    const Backend *backend = model->backend;
    size_t unread =
        model->config.tied_head ? 0 : backend->matrix_size(&model->matrices[MODULE_EMBEDDING]);
    size_t kv = backend->page_size(&info->kv) / PAGE_TOKENS * bench->workload->context;

    return (double)(model->memory.size - unread + rows * (bench->adapter_size + kv));
}

static Status run_contender(Bench *bench, Contender contender, size_t rows)
{
    Engine *engine = bench->engine;

    if (contender != FLOOR) {
        return run_rows(engine, contender == NO_ADAPTERS ? bench->base : bench->adapted, rows,
                        contender == SEQUENTIAL);
    }

    const DeviceMemory *weights = &engine_info(engine)->model.memory;
    ReadLaunch read = {weights->data, weights->size, bench->sink};
    TRY(check(launch_read(&read, (Queue){bench->stream})));
    return check(cudaStreamSynchronize(bench->stream));
}

static int compare_times(const void *first, const void *second)
{
    double difference = *(const double *)first - *(const double *)second;

    return (difference > 0) - (difference < 0);
}

/* The contenders take turns. Round 0 makes the graphs, and is not counted. */
static Status measure(Bench *bench, size_t rows, double medians[CONTENDERS])
{
    size_t rounds = bench->workload->rounds;
    double times[CONTENDERS][1 + MOST_ROUNDS];

    for (size_t round = 0; round <= rounds; round++) {
        for (Contender contender = 0; contender < CONTENDERS; contender++) {
            double start = system_seconds();
            TRY(run_contender(bench, contender, rows));
            times[contender][round] = system_seconds() - start;
        }
    }

    for (Contender contender = 0; contender < CONTENDERS; contender++) {
        qsort(times[contender] + 1, rounds, sizeof(double), compare_times);
        medians[contender] = times[contender][1 + rounds / 2];
    }
    return success();
}

static Status report_rows(Bench *bench, size_t rows)
{
    double seconds[CONTENDERS];
    TRY(measure(bench, rows, seconds));

    double bandwidth = (double)engine_info(bench->engine)->model.memory.size / seconds[FLOOR];
    double speedup = seconds[SEQUENTIAL] / seconds[MIXED];
    double share = seconds[NO_ADAPTERS] / seconds[MIXED];

    printf("%4zu %8.2f %11.2f %12.2f %7.2f %6.0f %9.0f %13.1fx %14.0f%%", rows,
           seconds[MIXED] * 1e3, seconds[SEQUENTIAL] * 1e3, seconds[NO_ADAPTERS] * 1e3,
           step_bytes(bench, rows) / bandwidth * 1e3, bandwidth / 1e9,
           (double)rows / seconds[MIXED], speedup, share * 100);

    if (bench->workload->has_targets && rows == TARGET_ROWS) {
        bench->missed_a_target = !(speedup >= 12 && share >= 0.75);
        printf("  targets, 12x and 75%%: %s", bench->missed_a_target ? "MISSED" : "met");
    }
    putchar('\n');
    return success();
}

static Status report(Bench *bench)
{
    static const size_t row_counts[] = {1, 8, TARGET_ROWS, MOST_ROWS};

    TRY(set_up(bench));
    printf("\n%s in bf16, rank-%d adapters, %zu tokens of context; ms for a step\n\n"
           "rows    mixed  sequential  no adapters   floor   GB/s  tokens/s  vs sequential  "
           "vs no adapters\n",
           bench->workload->name, RANK, bench->workload->context);

    for (size_t index = 0; index < COUNT_OF(row_counts); index++) {
        TRY(report_rows(bench, row_counts[index]));
        fflush(stdout);
    }
    TRY(check(cudaFree(bench->sink)));
    return check(cudaStreamDestroy(bench->stream));
}

static bool run_workload(const Workload *workload)
{
    Bench *bench = test_allocate(1, sizeof *bench);

    bench->workload = workload;
    Status status = status_within(workload->name, report(bench));
    bool passed = !failed(status) && !bench->missed_a_target;
    if (failed(status)) {
        log_write_line(stderr, "not measured:", status.message);
    }

    rig_close(bench->engine);
    test_free_all();
    return passed;
}

int main(int count, char **arguments)
{
    bool passed = true;

    log_enable(LOG_EVERYTHING);
    if (count == 2 && strcmp(arguments[1], "--tiny") == 0) {
        return run_workload(&tiny) ? EXIT_SUCCESS : EXIT_FAILURE;
    }

    for (size_t index = 0; index < COUNT_OF(real); index++) {
        passed &= run_workload(&real[index]);
    }
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
