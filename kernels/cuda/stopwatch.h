/* Times a stream's work by the GPU's own clock. */
#pragma once

#include <cuda_runtime_api.h>

#include "common/status.h"

typedef struct {
    cudaStream_t stream;
    cudaEvent_t start;
    cudaEvent_t end;
} Stopwatch;

/* Destroy it whether or not this succeeds. */
Status stopwatch_create(cudaStream_t stream, Stopwatch *stopwatch);
Status stopwatch_destroy(Stopwatch *stopwatch);

Status stopwatch_start(const Stopwatch *stopwatch);

/* Waits for the stream, and gives the time since the last start. */
Status stopwatch_read(const Stopwatch *stopwatch, float *milliseconds);
