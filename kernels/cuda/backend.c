/* The CUDA back end's life cycle. */
#include "kernels/cuda/backend.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "kernels/cuda/state.h"

enum {
    OLDEST_ARCHITECTURE = 8 /* Ampere: the first with bf16 and TF32 on its tensor cores. */
};

static void *claim(char *base, size_t *used, size_t size)
{
    void *data = base != NULL ? base + *used : NULL;

    *used += round_up(size, DEVICE_ALIGNMENT);
    return data;
}

/* Gives the size. With a NULL `base` it only measures. */
static size_t lay_out_scratch(Cuda *cuda, char *base)
{
    const PassLimits *limits = &cuda->limits;
    size_t partials = cuda_most_splits(limits->rows) * limits->query_heads;
    size_t used = 0;

    cuda->blas_workspace = claim(base, &used, BLAS_WORKSPACE_SIZE);
    cuda->device_plan = claim(base, &used, device_plan_capacity(limits));
    cuda->sampled = claim(base, &used, limits->outputs * sizeof(Sampled));
    cuda->adjusted = claim(base, &used, limits->outputs * limits->vocab_size * sizeof(float));
    cuda->narrow =
        claim(base, &used, limits->tokens * padded(limits->input_width) * sizeof(uint16_t));
    cuda->shrunk =
        claim(base, &used, limits->tokens * SHRUNK_SLOTS * MAX_LORA_RANK * sizeof(float));
    cuda->partial_sums = claim(base, &used, partials * limits->head_size * sizeof(float));
    cuda->partial_softmax = claim(base, &used, partials * 2 * sizeof(float));
    return used;
}

static Status allocate_pinned(Cuda *cuda)
{
    size_t plan_size = round_up(device_plan_capacity(&cuda->limits), DEVICE_ALIGNMENT);
    void *pinned = NULL;

    TRY(cuda_status(cudaMallocHost(&pinned, plan_size + cuda->limits.outputs * sizeof(Sampled)),
                    "pinning host memory"));
    cuda->host_plan = pinned;
    cuda->host_sampled = (Sampled *)((char *)pinned + plan_size);
    return success();
}

static Status cuda_prepare(Backend *backend, const PassLimits *limits)
{
    Cuda *cuda = cuda_of(backend);

    cuda->limits = *limits;
    TRY(status_within("the kernels' scratch space",
                      cuda_allocate(backend, lay_out_scratch(cuda, NULL), &cuda->scratch)));
    lay_out_scratch(cuda, cuda->scratch.data);

    TRY(cuda_leave(cuda, blas_use_workspace(cuda->blas, cuda->blas_workspace)));
    return cuda_leave(cuda, allocate_pinned(cuda));
}

static void destroy_stream(const Cuda *cuda, cudaStream_t stream)
{
    if (stream != NULL) {
        cuda_warn(cuda, cuda_status(cudaStreamDestroy(stream), "destroying a stream"));
    }
}

static void cuda_destroy(Backend *backend)
{
    Cuda *cuda = cuda_of(backend);

    cuda_warn(cuda, cuda_status(cudaSetDevice(cuda->ordinal), "shutting down"));
    for (size_t bucket = 0; bucket <= MAX_BUCKET; bucket++) {
        for (Adaptation adaptation = 0; adaptation < ADAPTATION_COUNT; adaptation++) {
            cudaGraphExec_t graph = cuda->graphs[bucket][adaptation].executable;
            if (graph != NULL) {
                cuda_warn(cuda, cuda_status(cudaGraphExecDestroy(graph), "destroying a graph"));
            }
        }
    }

    cuda_warn(cuda, blas_destroy(cuda->blas));
    cuda_release(backend, &cuda->scratch);
    cuda_warn(cuda, cuda_status(cudaFreeHost(cuda->host_plan), "unpinning host memory"));
    destroy_stream(cuda, cuda->pass_stream);
    destroy_stream(cuda, cuda->copy_stream);
    free(cuda);
}

static const Backend cuda_table = {
    .has_own_memory = true,
    .narrows_activations = true,
    .destroy = cuda_destroy,
    .health = cuda_health,
    .allocate = cuda_allocate,
    .release = cuda_release,
    .free_memory = cuda_free_memory,
    .matrix_size = cuda_matrix_size,
    .page_size = cuda_page_size,
    .write_matrix = cuda_write_matrix,
    .read_matrix = cuda_read_matrix,
    .upload = cuda_upload,
    .download = cuda_download,
    .prepare = cuda_prepare,
    .launch = cuda_launch,
    .collect = cuda_collect,
    .copy_page = cuda_copy_page,
    .embed = cuda_embed,
    .rotations = cuda_rotations,
    .norm = cuda_norm,
    .linear = cuda_linear,
    .attention = cuda_attention,
    .gate = cuda_gate,
    .gather = cuda_gather,
    .sample = cuda_sample,
};

static Status count_devices(int *count)
{
    int driver = 0;

    TRY(cuda_status(cudaDriverGetVersion(&driver), "asking for the driver's version"));
    if (driver == 0) {
        return failure(STATUS_NOT_FOUND, "there is no NVIDIA driver");
    }

    cudaError_t error = cudaGetDeviceCount(count);
    if (error == cudaErrorNoDevice || error == cudaErrorStubLibrary) {
        return failure(STATUS_NOT_FOUND, "no NVIDIA GPU is visible");
    }
    if (error == cudaErrorInsufficientDriver) {
        return failure(STATUS_FAILED_PRECONDITION,
                       "the NVIDIA driver is for CUDA %d, and this build needs CUDA %d",
                       driver / 1000, CUDART_VERSION / 1000);
    }
    return cuda_status(error, "counting devices");
}

static Status find_device(int ordinal, struct cudaDeviceProp *device)
{
    int count = 0;

    TRY(count_devices(&count));
    if (ordinal >= count) {
        return failure(STATUS_NOT_FOUND, "there is no GPU %d among the %d visible, counted from 0",
                       ordinal, count);
    }

    TRY(cuda_status(cudaGetDeviceProperties(device, ordinal), "asking for properties"));
    if (device->major < OLDEST_ARCHITECTURE) {
        return failure(STATUS_UNIMPLEMENTED, "%s has compute capability %d.%d, and %d.0 is needed",
                       device->name, device->major, device->minor, OLDEST_ARCHITECTURE);
    }
    return cuda_status(cudaSetDevice(ordinal), "creating a context");
}

/* Non-blocking, so that work on a host program's default stream never meets ours. */
static Status create_stream(cudaStream_t *stream)
{
    cudaStream_t created = NULL;

    TRY(cuda_status(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking),
                    "creating a stream"));
    *stream = created;
    return success();
}

static Status start(Cuda *cuda)
{
    TRY(create_stream(&cuda->pass_stream));
    TRY(create_stream(&cuda->copy_stream));
    return blas_create(cuda->pass_stream, &cuda->blas);
}

Status cuda_backend_create(int ordinal, Backend **backend)
{
    struct cudaDeviceProp device;
    TRY(find_device(ordinal, &device));

    Cuda *cuda = malloc(sizeof *cuda);
    if (cuda == NULL) {
        return out_of_memory("the CUDA back end");
    }

    *cuda = (Cuda){
        .table = cuda_table,
        .ordinal = ordinal,
        .capture_mutex = PTHREAD_MUTEX_INITIALIZER,
        .fault_mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    snprintf(cuda->table.name, sizeof cuda->table.name, "cuda:%d", ordinal);

    Status status = start(cuda);
    if (failed(status)) {
        cuda_destroy(&cuda->table);
        return status;
    }

    log_info("%s is %s, with compute capability %d.%d and %zu MiB", cuda->table.name, device.name,
             device.major, device.minor, device.totalGlobalMem / MEBIBYTE);
    *backend = &cuda->table;
    return success();
}
