/* The CUDA back end's state, shared by the files that implement it. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "kernels/cuda/backend.h"
#include "kernels/cuda/experts.h"
#include "kernels/cuda/graphs.h"
#include "kernels/cuda/memory.h"
#include "kernels/cuda/plan.h"
#include "kernels/cuda/products.h"
#include "kernels/cuda/sampling.h"
#include "kernels/cuda/stopwatch.h"

/* Rows of floats, and the lines of 16 bits that stand for them. Both are device memory. */
typedef struct {
    const float *values;
    void *lines;
} Narrowed;

typedef struct TestPasses TestPasses;

typedef struct {
    Backend table; /* This is first, so that a Backend pointer is also a Cuda pointer. */
    int ordinal;
    int architecture; /* 90 for sm_90. */
    uint32_t processors;
    uint32_t most_shared;
    PFN_cuTensorMapEncodeTiled_v12000 encode_tensor_map; /* It is NULL if the card has no TMA. */
    CudaTuning tuning;
    bool can_overlap;       /* The card has PDL, and the warm-up has found no fault in it. */
    bool crowds_processors; /* This is set only while the warm-up looks for races. */
    Products products;
    TestPasses *surveyed; /* This is set only while the warm-up surveys a pass. */

    cudaStream_t pass_stream;
    cudaStream_t copy_stream; /* Memory functions use this, so that passes do not wait for them. */
    Blas *blas;

    /*
     * cudaMalloc and cudaFree may wait for every stream, which is forbidden during a graph capture.
     */
    pthread_mutex_t capture_mutex;

    pthread_mutex_t fault_mutex;
    atomic_bool has_fault;
    Status fault;

    /* `prepare` sets these. */
    PassLimits limits;
    void *host_plan; /* pinned */
    Sampled *host_sampled;
    float *host_logits;
    float *host_values;
    uint16_t *host_experts;
    DeviceMemory scratch; /* The buffers below lie in this allocation. */
    void *blas_workspace;
    void *device_plan;
    void *narrow_tokens; /* The input of a projection, in 16 bits. */
    void *reordered;     /* The input in one part's column order, in 16 bits or as floats. */
    void *unpacked;
    size_t unpacked_size;
    float *shrunk;
    AttentionScratch attention;
    ExpertScratch experts;
    SamplingScratch sampling;

    /* The pass in flight. */
    Computation computation;
    Status launched;
    DevicePlan plan;
    Status issued;     /* The first failure of an operation. */
    Narrowed narrowed; /* What the last operation wrote for a projection, if anything. */

    Graphs graphs;
} Cuda;

static inline Cuda *cuda_of(Backend *backend)
{
    return (Cuda *)backend;
}

/* Returns whether projections work in 16 bits. Those in float32 do not promise the same bits. */
static inline bool cuda_is_narrow(const Cuda *cuda)
{
    return cuda->limits.input_dtype != DTYPE_F32;
}

static inline Queue cuda_queue(const Cuda *cuda)
{
    return (Queue){
        .stream = cuda->pass_stream,
        .overlaps = cuda->can_overlap && cuda->tuning.overlaps_kernels,
        .processors = cuda->processors,
        .most_shared = cuda->most_shared,
        .crowds_processors = cuda->crowds_processors,
        .encode_tensor_map = cuda->encode_tensor_map,
    };
}

/*
 * Returns the rows' sites for a kernel that needs only what goes beyond LoRA, or NULL if none has
 * it.
 */
static inline RowSites sites_with_extras(const Cuda *cuda, const DeviceBatch *batch)
{
    return cuda->plan.kind.adaptation == ADAPTATION_EXTRAS ? batch->sites : NULL;
}

static inline bool cuda_is_for_outputs(const Cuda *cuda, const Batch *batch)
{
    return batch == &cuda->computation.plan->outputs;
}

static inline const DeviceBatch *cuda_device_batch(const Cuda *cuda, const Batch *batch)
{
    return cuda_is_for_outputs(cuda, batch) ? &cuda->plan.outputs : &cuda->plan.tokens;
}

/* `kind` is that of a Linear or of Experts. */
static inline bool cuda_needs_lora(const Cuda *cuda, const DeviceBatch *batch, uint32_t kind)
{
    return batch->tiles.count > 0 && (kind & cuda->plan.kind.untargeted) == 0;
}

/* errors.c */

Status cuda_status(cudaError_t error, const char *action);

/* Every function of the table starts with this. It fails once the GPU has failed for good. */
Status cuda_enter(Cuda *cuda);

/* Every function of the table ends with this, which finds out whether a failure is permanent. */
Status cuda_leave(Cuda *cuda, Status status);

Status cuda_health(Backend *backend);

/* Logs a failure that cannot be returned to a caller. */
void cuda_warn(const Cuda *cuda, Status status);

/* Operations return nothing, so they leave their failures for the pass to report. */
void cuda_note(Cuda *cuda, Status status);
void cuda_note_launch(Cuda *cuda, cudaError_t error);

/* pass.c */

void cuda_launch(Backend *backend, const Computation *computation);
Status cuda_collect(Backend *backend, Sampled *sampled);

/* Makes the graph that such a pass would be replayed from, if there is none yet. */
void cuda_capture_ahead(Cuda *cuda, const Computation *computation);
void cuda_forget_graphs(Cuda *cuda);

/* operations.c */

/*
 * The first says where an operation must write a projection's input, and the second finds it again.
 */
Activations cuda_projection_input(Cuda *cuda, float *values, size_t width);
Activations cuda_written_input(const Cuda *cuda, const float *values, size_t width);

void cuda_embed(Backend *backend, const Embed *embed);
void cuda_rotations(Backend *backend, const Rotations *rotations);
void cuda_norm(Backend *backend, const Norm *norm);
void cuda_gate(Backend *backend, const Gate *gate);
void cuda_merge(Backend *backend, const Merge *merge);
void cuda_gather(Backend *backend, const Gather *gather);
void cuda_scale_logits(Backend *backend, const ScaleLogits *scale);
void cuda_read_out(Backend *backend, const ReadOut *read_out);

/* linear.c */

void cuda_lay_out_linear(Cuda *cuda, Scratch *scratch);
void cuda_linear(Backend *backend, const Linear *linear);

/* Adds the Linear's products to those that will be pinned. */
void cuda_note_products(Cuda *cuda, const Linear *linear);

/* Joins the parts from `*next` on that lie back to back, as q, k and v or gate and up mostly do. */
Matrix take_adjacent_parts(const Matrix *parts, size_t count, size_t *next);

/* recurrence.c */

void cuda_recurrence(Backend *backend, const Recurrence *recurrence);

/* finishing.c */

/* Launches all that follows a base product. `tiles` is NULL if no row has LoRA there. */
void cuda_finish_rows(Cuda *cuda, const RowsLaunch *rows, const Tiles *tiles,
                      bool follows_own_product);

/* unpacking.c */

void cuda_lay_out_unpacking(Cuda *cuda, Scratch *scratch);

/*
 * Returns the product with unpacked weights, for cuBLAS. A layer's always fit, but the head's may
 * not.
 */
Product cuda_unpacked_product(const Cuda *cuda, Product product);
bool cuda_can_unpack(const Cuda *cuda, const Product *product);

/* The weights must not be quantised, or else cuda_can_unpack must be true. */
Status cuda_multiply_by(const Cuda *cuda, const Product *product, const BlasAlgorithm *algorithm);

/* Multiplies by quantised weights of any size, with the algorithm that cuBLAS prefers. */
Status cuda_multiply_in_pieces(const Cuda *cuda, const Product *product);

/* warm_up.c and pinning.c */

Status cuda_warm_up(Backend *backend, const WarmUpPass *pass);
Status cuda_pin_products(Cuda *cuda, const Stopwatch *stopwatch, bool *all_agree);
