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

    /* Each decodes one token, which it can do again and again. No two share an adapter. */
    StepRow *adapted;
    StepRow *base;
    uint64_t next_sequence;

    /* For the kernel that only reads. */
    cudaStream_t stream;
    DeviceMemory sink;

    /* What single operations work on: see bench_fill. */
    DeviceMemory keys;
    DeviceMemory activations;
    DeviceMemory rotations;
    DeviceMemory logits;
} Bench;

/* Close it whether or not this succeeds. */
Status bench_open(Bench *bench, const Workload *workload, Verdicts *verdicts);
void bench_close(Bench *bench);

/* It drops every graph too. */
void bench_tune(Bench *bench, CudaTuning tuning);

/* The start of a new sequence, with random tokens. */
StepRow bench_prompt(Bench *bench, uint64_t adapter_handle, size_t token_count);

/* Allocates `size` bytes, and fills them with one copy of `pattern` after another. */
Status bench_fill(Bench *bench, DeviceMemory *memory, size_t size, Tensor pattern);

typedef struct {
    Engine *engine;
    StepRow *rows;
    size_t count;
    bool sequential;
} StepJob;

/* A contender, for a StepJob. */
Status run_step(void *job);

/* A contender, for a Bench: it reads the weights, and does nothing with them. */
Status read_weights(void *bench);

/* In bytes a second, from the time that read_weights took. */
double bandwidth_of(const Bench *bench, double seconds);
