/*
 * The table of functions that every device implements. The engine knows nothing else of a device.
 *
 * Any thread may call the memory functions, even while a pass runs. Only one thread at a time may
 * call the others. Operations are called inside a pass, work on its plan, and run in order. They
 * may still be running when they return, so only `collect` reports their failures.
 */
#pragma once

#include "common/status.h"
#include "common/tensor.h"
#include "kernels/operands.h"

/* Every allocation has this alignment, and so has every matrix or vector placed inside one. */
enum {
    DEVICE_ALIGNMENT = 256
};

/* The work that a back end launches. Nothing that it points to may change until it is collected. */
typedef struct {
    const Plan *plan;
    void (*issue)(void *context); /* This function calls the back end's operations. */
    void *context;

    /*
     * This is set if `issue` is the whole forward pass, on buffers that are sized for the
     * PassLimits. The back end may then pad a decode pass with empty rows, and may replay a
     * recorded pass instead of calling `issue`.
     */
    bool is_whole_model;

    /* The logits that the host will read: see `returned_logits`. */
    const float *logits; /* device */
    size_t logit_count;

    /* The results of the plan's reads: see `returned_values`. */
    const float *values; /* device */
    size_t value_count;

    /* The ids that Experts have written, if the host will read them: see `returned_experts`. */
    const uint16_t *routed_experts; /* device */
    size_t routed_expert_count;
} Computation;

/* What a back end needs to run test passes of its own. Those may overwrite any KV page. */
typedef struct {
    Computation computation; /* The whole model. Its `logits` point to those of the first output. */
    Plan *plan;              /* The plan that `computation` runs. The back end fills it in. */
    size_t site_count;
    size_t hidden_size;
    size_t page_count;  /* The pool has at least a page for each table. */
    bool lacks_lm_head; /* If it is set, a plan may have reads but no outputs. */
} WarmUpPass;

/* What it costs a pass to check drafted tokens. */
typedef struct {
    /* The number of tokens whose arithmetic takes as long as reading the weights. */
    float ridge;

    float least_chance; /* A drafted token with a lower chance than this is never checked. */
} DraftCosts;

typedef struct Backend Backend;

struct Backend {
    char name[32]; /* Such as "cpu:avx2". */

    /* Back ends with the same string give the same bits. An empty one promises nothing. */
    char numerics[32];

    bool has_own_memory; /* The host does not compete for what `free_memory` reports. */

    /* Activations are rounded to the weights' 16-bit type for a product. */
    bool narrows_activations;

    bool multiplies_integers; /* The back end accepts a MATRIX_INTEGER. */

    size_t threads; /* The host threads that compute a pass. It is 0 for a GPU. */

    /*
     * The default limit on prompt tokens in a pass, which keeps decoding steady. 0 means no limit.
     */
    size_t prefill_tokens;

    DraftCosts draft_costs; /* These are final once `prepare` has run. */

    void (*destroy)(Backend *backend);

    /*
     * `health` returns UNAVAILABLE once the device has failed for good. If `on_fault` is set, it is
     * called at the moment of that failure.
     */
    Status (*health)(Backend *backend);
    void (*on_fault)(void);

    /* Memory. A new allocation is not zeroed. */
    Status (*allocate)(Backend *backend, size_t size, DeviceMemory *memory);
    void (*release)(Backend *backend, DeviceMemory *memory);
    Status (*free_memory)(Backend *backend, size_t *size);
    size_t (*matrix_size)(const Matrix *matrix);

    /*
     * `kv_layer_size` gives the bytes that a layer takes in a page. It looks only at the pool's
     * type and the layer's heads. `kv_page_size` gives the size of a page that holds `filled`
     * bytes.
     */
    size_t (*kv_layer_size)(const KvPool *pool, const KvLayer *layer);
    size_t (*kv_page_size)(size_t filled);

    /* A matrix's rows must be written in order. */
    Status (*write_matrix)(Backend *backend, const Matrix *matrix, TensorRows rows);

    Status (*read_matrix)(Backend *backend, const Matrix *matrix, size_t first_row, size_t count,
                          float *host);
    Status (*upload)(Backend *backend, void *device, const void *host, size_t size);
    Status (*download)(Backend *backend, void *host, const void *device, size_t size);

    /*
     * These four are NULL unless the back end stages adapters: see backend_stages_adapters.
     * `pack_matrix` does what `write_matrix` does, but into zeroed host memory. `copy` copies
     * between two ranges of device memory, which must not overlap.
     */
    void (*pack_matrix)(const Matrix *matrix, TensorRows rows);
    Status (*allocate_pinned)(Backend *backend, size_t size, void **host);
    void (*release_pinned)(Backend *backend, void *host);
    Status (*copy)(Backend *backend, void *target, const void *source, size_t size);

    /*
     * Passes. First call `prepare` once, and then `warm_up` unless it is NULL; the warm-up may
     * change `numerics`. One pass is in flight at a time, and `collect` must follow every `launch`:
     * it waits, fills in `sampled` for each output, and reports any failure. Call `copy_page` only
     * between passes.
     */
    Status (*prepare)(Backend *backend, const PassLimits *limits);
    Status (*warm_up)(Backend *backend, const WarmUpPass *pass);
    void (*launch)(Backend *backend, const Computation *computation);
    Status (*collect)(Backend *backend, Sampled *sampled);
    Status (*copy_page)(Backend *backend, const KvPool *pool, size_t source, size_t target);

    /* Host memory with the collected pass's results. It lasts until the next launch. */
    const float *returned_logits;
    const float *returned_values;
    const uint16_t *returned_experts;

    /* Operations. */
    void (*embed)(Backend *backend, const Embed *embed);
    void (*rotations)(Backend *backend, const Rotations *rotations);
    void (*norm)(Backend *backend, const Norm *norm);
    void (*linear)(Backend *backend, const Linear *linear);
    void (*experts)(Backend *backend, const Experts *experts);
    void (*attention)(Backend *backend, const Attention *attention);
    void (*gate)(Backend *backend, const Gate *gate);
    void (*merge)(Backend *backend, const Merge *merge);
    void (*recurrence)(Backend *backend, const Recurrence *recurrence);
    void (*gather)(Backend *backend, const Gather *gather);
    void (*scale_logits)(Backend *backend, const ScaleLogits *scale);
    void (*sample)(Backend *backend, const Sample *sample);
    void (*read_out)(Backend *backend, const ReadOut *read_out);
};

/*
 * Returns true if the host cannot write an adapter straight into the device's memory. The adapter
 * is then packed into an image on the host, which can be cached there and is copied into an arena.
 */
static inline bool backend_stages_adapters(const Backend *backend)
{
    return backend->pack_matrix != NULL;
}

enum {
    MAX_THREADS = 1024
};

/*
 * `device` is "auto", "cpu", "cpu:" and an instruction set, "cuda", or "cuda:" and a number. Zero
 * `threads` means as many as the process may use. The caller destroys the back end.
 */
Status backend_create(const char *device, size_t threads, Backend **backend);
