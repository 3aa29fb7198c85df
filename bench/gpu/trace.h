/* Records when each kernel of the process runs, through CUPTI. */
#pragma once

#include "bench/gpu/timeline.h"

/* Starts tracing, once in a process. It fails if CUPTI is missing or is not permitted. */
Status trace_start(void);

/* Hands over the kernels that have ended since the last call. Call it while the GPU is idle. */
Status trace_take(KernelRun *runs, size_t capacity, size_t *count);

void trace_stop(void);
