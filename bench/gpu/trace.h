/* Records when each kernel of the process runs, through CUPTI. */
#pragma once

#include "bench/gpu/timeline.h"

/* Once in a process. It fails where CUPTI is missing, or is refused. */
Status trace_start(void);

/* Hands over the kernels that have ended since the last call. Call it while the GPU is idle. */
Status trace_take(KernelRun *runs, size_t capacity, size_t *count);

void trace_stop(void);
