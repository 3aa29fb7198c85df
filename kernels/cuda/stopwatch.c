#include "kernels/cuda/stopwatch.h"

#include "kernels/cuda/state.h"

static Status check(cudaError_t error)
{
    return cuda_status(error, "timing the GPU");
}

Status stopwatch_create(cudaStream_t stream, Stopwatch *stopwatch)
{
    *stopwatch = (Stopwatch){stream};
    TRY(check(cudaEventCreate(&stopwatch->start)));
    return check(cudaEventCreate(&stopwatch->end));
}

static Status destroy_event(cudaEvent_t event)
{
    return event != NULL ? check(cudaEventDestroy(event)) : success();
}

Status stopwatch_destroy(Stopwatch *stopwatch)
{
    Status first = destroy_event(stopwatch->start);
    Status second = destroy_event(stopwatch->end);

    return failed(first) ? first : second;
}

Status stopwatch_start(const Stopwatch *stopwatch)
{
    return check(cudaEventRecord(stopwatch->start, stopwatch->stream));
}

Status stopwatch_read(const Stopwatch *stopwatch, float *milliseconds)
{
    TRY(check(cudaEventRecord(stopwatch->end, stopwatch->stream)));
    TRY(check(cudaStreamSynchronize(stopwatch->stream)));
    return check(cudaEventElapsedTime(milliseconds, stopwatch->start, stopwatch->end));
}
