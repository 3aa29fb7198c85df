/* An engine with random weights and rows that are ready to decode, which all measures share. */
#pragma once

#include <cuda_runtime_api.h>

#include "bench/gpu/verdicts.h"
#include "bench/gpu/workloads.h"
#include "common/sizes.h"
#include "kernels/cuda/backend.h"
#include "worker/engine/step.h"

typedef struct {
    const Workload *workload;
    const Sizes *sizes;
    Verdicts *verdicts;

    ModelData model;
    Engine *engine;
    Backend *backend;
    CudaTuning tuning;
    size_t adapter_size;

    /* Each of these rows decodes one token, which can be repeated. No two share an adapter. */
    StepRow *adapted;
    StepRow *base;
    uint64_t next_sequence;

    /* The kernel that measures the bandwidth runs on this stream. */
    cudaStream_t stream;
    DeviceMemory sink;

    /* Operations that are timed alone work on this memory: see bench_fill. */
    DeviceMemory keys;
    DeviceMemory activations;
    DeviceMemory rotations;
    DeviceMemory logits;
} Bench;

/* Creates the engine and its rows. Close the bench whether or not this succeeds. */
Status bench_open(Bench *bench, const Workload *workload, Verdicts *verdicts);
void bench_close(Bench *bench);

/* Changes the back end's tuning, and drops the graphs that it has captured. */
void bench_tune(Bench *bench, CudaTuning tuning);

/* Returns a row that starts a new sequence with random tokens. */
StepRow bench_prompt(Bench *bench, uint64_t adapter_handle, size_t token_count);

/* Prefills a new sequence, and gives a row that decodes its next token as often as it is run. */
Status bench_decode_row(Bench *bench, uint64_t adapter_handle, StepRow *row);

/* Allocates `size` bytes, and fills them with one copy of `pattern` after another. */
Status bench_fill(Bench *bench, DeviceMemory *memory, size_t size, Tensor pattern);

typedef struct {
    Engine *engine;
    StepRow *rows;
    size_t count;
    bool sequential;
} StepJob;

/* Runs a StepJob. This is a Contender's `run`. */
Status run_step(void *job);

/* Gives the pages of a step's sequences back. */
Status release_rows(const StepJob *step);

/* Reads a Bench's weights and does nothing with them. This is a Contender's `run`. */
Status read_weights(void *bench);

/* Returns the bytes a second, given the time that read_weights took. */
double bandwidth_of(const Bench *bench, double seconds);
