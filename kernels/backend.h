/*
 * The table that every device implements, and all that the engine knows of one.
 *
 * Memory functions may be called from any thread, beside a pass. The rest belong to one thread at
 * a time. Operations run in order, inside a pass and on its plan. They may still be running when
 * they return, so they report nothing: `collect` does.
 */
#pragma once

#include "common/status.h"
#include "common/tensor.h"
#include "kernels/operands.h"

/* Of every allocation, and of every matrix or vector placed inside one. */
enum {
    DEVICE_ALIGNMENT = 256
};

/* What a back end is given to launch. What it points to must not change until it is collected. */
typedef struct {
    const Plan *plan;
    void (*issue)(void *context); /* Calls the operations. */
    void *context;

    /*
     * `issue` is the whole forward pass, on buffers with room for the limits. So a back end may pad
     * a decode pass with spare rows, and may replay an earlier one instead of calling `issue`.
     */
    bool is_whole_model;

    /* The logits that the host will read: see `returned_logits`. */
    const float *logits; /* device */
    size_t logit_count;

    /* The results of the plan's reads: see `returned_values`. */
    const float *values; /* device */
    size_t value_count;
} Computation;

/* What a back end needs to make up passes of its own. They may overwrite any KV page. */
typedef struct {
    Computation computation; /* The whole model. Its `logits` are the first output's. */
    Plan *plan;              /* The computation's, for the back end to fill in. */
    size_t site_count;
    size_t hidden_size;
    bool lacks_lm_head; /* If it is set, a plan may have reads but no outputs. */
} WarmUpPass;

/* What it costs a pass to check drafted tokens. */
typedef struct {
    float ridge;        /* So many tokens' arithmetic takes as long as reading the weights. */
    float least_chance; /* A token that is less likely to be right is never worth checking. */
} DraftCosts;

typedef struct Backend Backend;

struct Backend {
    char name[32];     /* Such as "cpu:avx2". */
    char numerics[32]; /* Back ends that agree on it give the same bits. Empty: no such promise. */

    bool has_own_memory;      /* The host does not compete for what `free_memory` reports. */
    bool narrows_activations; /* They are rounded to a 16-bit weight's type to be multiplied. */
    bool multiplies_integers; /* It takes a MATRIX_INTEGER. */

    size_t threads; /* That it computes on. 0: it leaves the host's processors free. */

    /* Prompt tokens in a pass that keep running answers steady, by default. 0: any number. */
    size_t prefill_tokens;

    DraftCosts draft_costs; /* Final once it is prepared. */

    void (*destroy)(Backend *backend);

    /* UNAVAILABLE once the device has failed for good. `on_fault`, if set, is called at that time.
     */
    Status (*health)(Backend *backend);
    void (*on_fault)(void);

    /* Memory. Fresh memory holds anything. */
    Status (*allocate)(Backend *backend, size_t size, DeviceMemory *memory);
    void (*release)(Backend *backend, DeviceMemory *memory);
    Status (*free_memory)(Backend *backend, size_t *size);
    size_t (*matrix_size)(const Matrix *matrix);
    size_t (*page_size)(const KvPool *pool);
    Status (*write_matrix)(Backend *backend, const Matrix *matrix, TensorRows rows); /* In order. */
    Status (*read_matrix)(Backend *backend, const Matrix *matrix, size_t first_row, size_t count,
                          float *host);
    Status (*upload)(Backend *backend, void *device, const void *host, size_t size);
    Status (*download)(Backend *backend, void *host, const void *device, size_t size);

    /* These four are NULL unless the back end stages adapters: see backend_stages_adapters. */
    void (*pack_matrix)(const Matrix *matrix, TensorRows rows); /* Into zeroed host memory. */
    Status (*allocate_pinned)(Backend *backend, size_t size, void **host);
    void (*release_pinned)(Backend *backend, void *host);
    Status (*copy)(Backend *backend, void *target, const void *source, size_t size); /* Disjoint. */

    /*
     * Passes. Call `prepare` once, first, and then `warm_up` unless it is NULL. That may change
     * `numerics`. One pass is in flight at a time, and `collect` must follow every `launch`: it
     * waits, fills in `sampled` for each output, and reports any failure. `copy_page` is for the
     * time between passes.
     */
    Status (*prepare)(Backend *backend, const PassLimits *limits);
    Status (*warm_up)(Backend *backend, const WarmUpPass *pass);
    void (*launch)(Backend *backend, const Computation *computation);
    Status (*collect)(Backend *backend, Sampled *sampled);
    Status (*copy_page)(Backend *backend, const KvPool *pool, size_t source, size_t target);

    /* Host memory with the collected pass's logits and values. It lasts until the next launch. */
    const float *returned_logits;
    const float *returned_values;

    /* Operations. */
    void (*embed)(Backend *backend, const Embed *embed);
    void (*rotations)(Backend *backend, const Rotations *rotations);
    void (*norm)(Backend *backend, const Norm *norm);
    void (*linear)(Backend *backend, const Linear *linear);
    void (*attention)(Backend *backend, const Attention *attention);
    void (*gather)(Backend *backend, const Gather *gather);
    void (*scale_logits)(Backend *backend, const ScaleLogits *scale);
    void (*sample)(Backend *backend, const Sample *sample);
    void (*read_out)(Backend *backend, const ReadOut *read_out);
};

/*
 * Whether the host cannot write an adapter straight into the device's memory. The adapter is then
 * packed into an image on the host, which can be cached there and is copied into an arena.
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
