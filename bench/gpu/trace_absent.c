/* For a toolkit without CUPTI's headers. */
#include "bench/gpu/trace.h"

Status trace_start(void)
{
    return failure(STATUS_UNAVAILABLE, "the CUDA toolkit of this build has no CUPTI");
}

Status trace_take(KernelRun *runs, size_t capacity, size_t *count)
{
    (void)runs;
    (void)capacity;
    *count = 0;
    return success();
}

void trace_stop(void)
{
}
