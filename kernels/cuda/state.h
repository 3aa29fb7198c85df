/* The CUDA back end's state, shared by the files that implement it. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "kernels/backend.h"
#include "kernels/cuda/blas.h"
#include "kernels/cuda/plan.h"

typedef struct {
    cudaGraphExec_t executable;
    bool was_attempted;
} Graph;

typedef struct {
    Backend table; /* First, so that a Backend pointer is also a Cuda pointer. */
    int ordinal;
    cudaStream_t pass_stream;
    cudaStream_t copy_stream; /* For the memory functions, so that passes do not wait for them. */
    Blas *blas;

    /* cudaMalloc and cudaFree may wait for every stream, which one that is capturing forbids. */
    pthread_mutex_t capture_mutex;

    pthread_mutex_t fault_mutex;
    atomic_bool has_fault;
    Status fault;

    /* From `prepare`. */
    PassLimits limits;
    void *host_plan; /* pinned */
    Sampled *host_sampled;
    DeviceMemory scratch; /* It holds the rest. */
    void *blas_workspace;
    void *device_plan;
    Sampled *sampled;
    float *adjusted; /* Copies of logits. */
    void *narrow;    /* Activations for cuBLAS. */
    float *shrunk;
    float *partial_sums;
    float *partial_softmax;

    /* The pass in flight. */
    Computation computation;
    Status launched;
    DevicePlan plan;
    Status issued;              /* The first failure of an operation. */
    const float *narrowed_from; /* What `narrow` is a copy of, or NULL. */

    Graph graphs[MAX_BUCKET + 1][ADAPTATION_COUNT];
} Cuda;

static inline Cuda *cuda_of(Backend *backend)
{
    return (Cuda *)backend;
}

/* For kernels that look only for what goes beyond LoRA. */
static inline RowSites sites_with_extras(const Cuda *cuda, const DeviceBatch *batch)
{
    return cuda->plan.adaptation == ADAPTATION_EXTRAS ? batch->sites : NULL;
}

/* errors.c */

Status cuda_status(cudaError_t error, const char *action);

/* Every function of the table starts with this. It fails once the GPU has. */
Status cuda_enter(Cuda *cuda);

/* And ends with this, which finds out whether a failure is for good. */
Status cuda_leave(Cuda *cuda, Status status);

Status cuda_health(Backend *backend);

/* For a failure that has no caller to go to. */
void cuda_warn(const Cuda *cuda, Status status);

/* Operations return nothing, so they leave their failures for the pass to report. */
void cuda_note(Cuda *cuda, Status status);
void cuda_note_launch(Cuda *cuda, cudaError_t error);

/* memory.c */

Status cuda_allocate(Backend *backend, size_t size, DeviceMemory *memory);
void cuda_release(Backend *backend, DeviceMemory *memory);
Status cuda_free_memory(Backend *backend, size_t *size);
size_t cuda_matrix_size(const Matrix *matrix);
size_t cuda_page_size(const KvPool *pool);
Status cuda_write_matrix(Backend *backend, const Matrix *matrix, TensorRows rows);
Status cuda_read_matrix(Backend *backend, const Matrix *matrix, size_t first_row, size_t count,
                        float *host);
Status cuda_upload(Backend *backend, void *device, const void *host, size_t size);
Status cuda_download(Backend *backend, void *host, const void *device, size_t size);
Status cuda_copy_page(Backend *backend, const KvPool *pool, size_t source, size_t target);

/* pass.c */

void cuda_launch(Backend *backend, const Computation *computation);
Status cuda_collect(Backend *backend, Sampled *sampled);

/* operations.c and linear.c */

/* The most ways that decode attention splits its keys, summed over a batch of up to `rows`. */
size_t cuda_most_splits(size_t rows);

void cuda_embed(Backend *backend, const Embed *embed);
void cuda_rotations(Backend *backend, const Rotations *rotations);
void cuda_norm(Backend *backend, const Norm *norm);
void cuda_linear(Backend *backend, const Linear *linear);
void cuda_attention(Backend *backend, const Attention *attention);
void cuda_gate(Backend *backend, const Gate *gate);
void cuda_gather(Backend *backend, const Gather *gather);
void cuda_sample(Backend *backend, const Sample *sample);
