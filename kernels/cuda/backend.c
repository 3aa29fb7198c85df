/* The CUDA back end's life cycle. */
#include "kernels/cuda/backend.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "kernels/cuda/state.h"

enum {
    OLDEST_ARCHITECTURE = 8, /* Ampere: the first with bf16 and TF32 on its tensor cores. */
    HOPPER = 9,              /* The first with PDL and a TMA. */
};

/* Returns the size. With a NULL `base` it only measures. */
static size_t lay_out_scratch(Cuda *cuda, void *base)
{
    Scratch scratch = {base};

    cuda->device_plan = scratch_claim(&scratch, device_plan_capacity(&cuda->limits));
    cuda_lay_out_linear(cuda, &scratch);
    cuda->attention = attention_scratch(&cuda->limits, &scratch);
    cuda->experts = expert_scratch(&cuda->limits, &scratch);
    cuda->sampling = sampling_scratch(&cuda->limits, &scratch);
    return scratch.used;
}

/* Returns the size, as lay_out_scratch does. */
static size_t lay_out_pinned(Cuda *cuda, void *base)
{
    const PassLimits *limits = &cuda->limits;
    Scratch pinned = {base};

    cuda->host_plan = scratch_claim(&pinned, device_plan_capacity(limits));
    cuda->host_sampled = scratch_claim(&pinned, limits->outputs * sizeof(Sampled));
    cuda->host_logits =
        scratch_claim(&pinned, limits->outputs * limits->vocab_size * sizeof(float));
    cuda->host_values = scratch_claim(&pinned, limits->values * sizeof(float));
    cuda->host_experts = scratch_claim(&pinned, limits->routed_experts * sizeof(uint16_t));
    cuda->table.returned_logits = cuda->host_logits;
    cuda->table.returned_values = cuda->host_values;
    cuda->table.returned_experts = cuda->host_experts;
    return pinned.used;
}

static Status allocate_pinned(Cuda *cuda)
{
    void *pinned = NULL;

    TRY(cuda_status(cudaMallocHost(&pinned, lay_out_pinned(cuda, NULL)), "pinning host memory"));
    lay_out_pinned(cuda, pinned);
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
    cuda_forget_graphs(cuda);
    cuda_warn(cuda, blas_destroy(cuda->blas));
    cuda_release(backend, &cuda->scratch);
    cuda_warn(cuda, cuda_status(cudaFreeHost(cuda->host_plan), "unpinning host memory"));
    destroy_stream(cuda, cuda->pass_stream);
    destroy_stream(cuda, cuda->copy_stream);
    free(cuda);
}

static const Backend cuda_table = {
    .has_own_memory = true,

    /*
     * A drafted token costs what a decode row does: on an H100, 32 rows take 1.36 times as long as
     * one. The least chance pays for a long context, whose keys are read again for every 16
     * queries.
     */
    .draft_costs = {.ridge = 32, .least_chance = 0.15F},
    .narrows_activations = true,
    .destroy = cuda_destroy,
    .health = cuda_health,
    .prepare = cuda_prepare,
    .warm_up = cuda_warm_up,
    .launch = cuda_launch,
    .collect = cuda_collect,
    .embed = cuda_embed,
    .rotations = cuda_rotations,
    .norm = cuda_norm,
    .linear = cuda_linear,
    .experts = cuda_experts,
    .attention = cuda_attention,
    .gate = cuda_gate,
    .merge = cuda_merge,
    .recurrence = cuda_recurrence,
    .gather = cuda_gather,
    .scale_logits = cuda_scale_logits,
    .sample = cuda_sample,
    .read_out = cuda_read_out,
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

/* The stream is non-blocking, so that it never waits for a host program's default stream. */
static Status create_stream(cudaStream_t *stream)
{
    cudaStream_t created = NULL;

    TRY(cuda_status(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking),
                    "creating a stream"));
    *stream = created;
    return success();
}

/* The runtime has no function that describes a matrix to the TMA, so this is the driver's. */
static Status find_tensor_map_encoder(Cuda *cuda)
{
    void *function = NULL;

    TRY(cuda_status(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000,
                                                     cudaEnableDefault, NULL),
                    "looking for cuTensorMapEncodeTiled"));
    memcpy(&cuda->encode_tensor_map, &function, sizeof function);
    return function != NULL
               ? success()
               : failure(STATUS_FAILED_PRECONDITION, "the driver has no cuTensorMapEncodeTiled");
}

static Status start(Cuda *cuda)
{
    TRY(cuda->architecture / 10 >= HOPPER ? find_tensor_map_encoder(cuda) : success());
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
        .architecture = device.major * 10 + device.minor,
        .processors = (uint32_t)device.multiProcessorCount,
        .most_shared = (uint32_t)device.sharedMemPerBlockOptin,
        .can_overlap = device.major >= HOPPER,
        .tuning = CUDA_EVERY_IDEA,
        .capture_mutex = PTHREAD_MUTEX_INITIALIZER,
        .fault_mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    cuda_set_memory_functions(&cuda->table);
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

void cuda_set_tuning(Backend *backend, CudaTuning tuning)
{
    cuda_forget_graphs(cuda_of(backend));
    cuda_of(backend)->tuning = tuning;
}
