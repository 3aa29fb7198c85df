#include "bench/gpu/bench.h"

#include <stdio.h>

#include "bench/gpu/read.h"
#include "bench/gpu/weights.h"
#include "common/system.h"
#include "tests/harness/random.h"
#include "tests/harness/rig.h"

static Status check(cudaError_t error)
{
    return error == cudaSuccess ? success()
                                : failure(STATUS_INTERNAL, "%s", cudaGetErrorString(error));
}

Status run_step(void *job)
{
    const StepJob *step = job;

    TRY(step_run(step->engine, &(Step){"", .rows = step->rows, .row_count = step->count,
                                       .sequential = step->sequential}));
    for (size_t index = 0; index < step->count; index++) {
        TRY(step->rows[index].status);
    }
    return success();
}

Status release_rows(const StepJob *step)
{
    uint64_t *ids = test_allocate(step->count, sizeof *ids);

    for (size_t index = 0; index < step->count; index++) {
        ids[index] = step->rows[index].sequence_id;
    }
    return step_run(step->engine, &(Step){"", .release = ids, .release_count = step->count});
}

static DeviceMemory weights_of(const Bench *bench)
{
    return engine_info(bench->engine)->model.memory;
}

Status read_weights(void *bench)
{
    const Bench *reader = bench;
    ReadLaunch read = {weights_of(reader).data, weights_of(reader).size, reader->sink.data};

    TRY(check(launch_read(&read, (Queue){reader->stream})));
    return check(cudaStreamSynchronize(reader->stream));
}

double bandwidth_of(const Bench *bench, double seconds)
{
    return (double)weights_of(bench).size / seconds;
}

StepRow bench_prompt(Bench *bench, uint64_t adapter_handle, size_t token_count)
{
    uint32_t *tokens = test_allocate(token_count, sizeof *tokens);

    for (size_t index = 0; index < token_count; index++) {
        tokens[index] = (uint32_t)random_below(bench->workload->dimensions->vocab_size);
    }
    return (StepRow){bench->next_sequence++, adapter_handle, .tokens = tokens,
                     .token_count = token_count};
}

Status bench_decode_row(Bench *bench, uint64_t adapter_handle, StepRow *row)
{
    size_t context = bench->sizes->context;
    StepRow prompt = bench_prompt(bench, adapter_handle, context);

    *row = (StepRow){prompt.sequence_id, adapter_handle, context, prompt.tokens, 1};
    return run_step(&(StepJob){bench->engine, &prompt, 1});
}

/* For the rows' adapters, and for one that comes and goes. Only that one needs host memory. */
static Status set_adapter_memory(Bench *bench)
{
    bench->adapter_size = noise_adapter_size(&bench->model.config, RANK);
    size_t room = bench->adapter_size + bench->adapter_size / 2; /* With its table and padding. */

    return rig_set_adapter_memory(bench->engine, (bench->sizes->rows[STEP_LARGEST] + 1) * room,
                                  2 * room);
}

static Status make_rows(Bench *bench)
{
    size_t count = bench->sizes->rows[STEP_LARGEST];

    bench->adapted = test_allocate(count, sizeof(StepRow));
    bench->base = test_allocate(count, sizeof(StepRow));

    for (size_t row = 0; row < count; row++) {
        AdapterData adapter = noise_adapter(&bench->model, RANK);

        TRY(rig_load_adapter(bench->engine, &adapter));
        TRY(bench_decode_row(bench, adapter_handle(&adapter.digest), &bench->adapted[row]));
        TRY(bench_decode_row(bench, 0, &bench->base[row]));
    }
    return success();
}

Status bench_open(Bench *bench, const Workload *workload, Verdicts *verdicts)
{
    ModelConfig config = workload_config(workload);
    double start = system_seconds();

    *bench = (Bench){workload, workload->sizes, verdicts,
                     .model = noise_model(&config, workload->format), .tuning = CUDA_EVERY_IDEA};
    TRY(rig_open("cuda", 0, &bench->model, &bench->sizes->options, &bench->engine));
    bench->backend = engine_info(bench->engine)->model.backend;
    printf("%.1f GB of weights were uploaded and warmed up in %.1f s.\n",
           (double)weights_of(bench).size / 1e9, system_seconds() - start);

    TRY(check(cudaStreamCreateWithFlags(&bench->stream, cudaStreamNonBlocking)));
    TRY(bench->backend->allocate(bench->backend, sizeof(uint32_t), &bench->sink));

    start = system_seconds();
    TRY(set_adapter_memory(bench));
    TRY(make_rows(bench));
    printf("%zu adapters of %.0f MB were loaded, and their rows prefilled, in %.1f s.\n",
           bench->sizes->rows[STEP_LARGEST], (double)bench->adapter_size / 1e6,
           system_seconds() - start);
    return success();
}

void bench_close(Bench *bench)
{
    DeviceMemory *memories[] = {&bench->sink, &bench->keys, &bench->activations, &bench->rotations,
                                &bench->logits};

    for (size_t index = 0; bench->backend != NULL && index < COUNT_OF(memories); index++) {
        bench->backend->release(bench->backend, memories[index]);
    }
    if (bench->stream != NULL) {
        cudaStreamDestroy(bench->stream);
    }
    rig_close(bench->engine);
    test_free_all();
}

void bench_tune(Bench *bench, CudaTuning tuning)
{
    bench->tuning = tuning;
    cuda_set_tuning(bench->backend, tuning);
}

Status bench_fill(Bench *bench, DeviceMemory *memory, size_t size, Tensor pattern)
{
    Backend *backend = bench->backend;
    size_t piece = tensor_size(&pattern);

    backend->release(backend, memory);
    TRY(backend->allocate(backend, size, memory));

    for (size_t done = 0; done < size; done += piece) {
        Status status = backend->upload(backend, (char *)memory->data + done, pattern.data,
                                        smaller(piece, size - done));
        if (failed(status)) {
            backend->release(backend, memory);
            return status;
        }
    }
    return success();
}
