/*
 * CUDA has two kinds of error. Most fail one call. A sticky one, such as a kernel's bad address or
 * an ECC fault, fails every later call of the process. Only asking again tells them apart.
 */
#include "common/log.h"
#include "kernels/cuda/state.h"

Status cuda_status(cudaError_t error, const char *action)
{
    if (error == cudaSuccess) {
        return success();
    }
    return failure(error == cudaErrorMemoryAllocation ? STATUS_RESOURCE_EXHAUSTED : STATUS_INTERNAL,
                   "%s on the GPU: %s (CUDA error %d)", action, cudaGetErrorString(error), error);
}

Status cuda_health(Backend *backend)
{
    Cuda *cuda = cuda_of(backend);

    return atomic_load(&cuda->has_fault) ? cuda->fault : success();
}

Status cuda_enter(Cuda *cuda)
{
    TRY(cuda_health(&cuda->table));

    /* The current device belongs to the thread, and any thread may be calling. */
    return cuda_leave(cuda, cuda_status(cudaSetDevice(cuda->ordinal), "starting work"));
}

static void record_fault(Cuda *cuda, Status cause)
{
    pthread_mutex_lock(&cuda->fault_mutex);
    bool is_first = !atomic_load(&cuda->has_fault);
    if (is_first) {
        cuda->fault = failure(STATUS_UNAVAILABLE, "%s has failed, and needs a new process: %.900s",
                              cuda->table.name, cause.message);
        atomic_store(&cuda->has_fault, true);
    }
    pthread_mutex_unlock(&cuda->fault_mutex);

    if (is_first) {
        log_warning("%s", cuda->fault.message);
        if (cuda->table.on_fault != NULL) {
            cuda->table.on_fault();
        }
    }
}

Status cuda_leave(Cuda *cuda, Status status)
{
    if (!failed(status)) {
        return status;
    }

    cudaGetLastError(); /* Otherwise the error would be blamed on the next call. */
    if (cudaStreamSynchronize(cuda->copy_stream) == cudaSuccess) {
        return status;
    }
    record_fault(cuda, status);
    return cuda->fault;
}

void cuda_warn(const Cuda *cuda, Status status)
{
    /* After a fault every call fails, and the cause is in the log already. */
    if (failed(status) && !atomic_load(&cuda->has_fault)) {
        log_warning("%s", status.message);
    }
}

void cuda_note(Cuda *cuda, Status status)
{
    if (!failed(cuda->issued)) {
        cuda->issued = status;
    }
}

void cuda_note_launch(Cuda *cuda, cudaError_t error)
{
    if (error != cudaSuccess) {
        cuda_note(cuda, cuda_status(error, "launching a kernel"));
    }
}
