/* The forward pass, written once for every back end. */
#pragma once

#include "worker/weights/model_weights.h"

/* Activations, in device memory. Values that are never alive together share a buffer. */
typedef struct {
    DeviceMemory memory;
    float *residual;
    float *hidden;          /* A block's normalised input, then its output. */
    float *output_residual; /* The same two, with only the rows of the plan's outputs. */
    float *output_hidden;
    float
        *projected; /* Queries, keys and values; or gate and up; at the end, the reads' results. */
    float *mixed;   /* What attention or the gate makes of those. */
    float *routed;  /* The experts' input and then output, beside a shared expert. */
    float *shared_gates;     /* A row's logit for the gate of the shared expert. */
    float *delta_gates;      /* A row's `b` and then its `a`, as in Recurrence. */
    float *layer_embeddings; /* For each token, its embeddings for all layers. */
    float *rotations[ROPE_TABLE_COUNT];
    float *logits;            /* A row for each output of the plan. */
    uint16_t *routed_experts; /* For each of the plan's tokens, as in RoutedExperts. */
} PassBuffers;

Status pass_buffers_create(const ModelWeights *model, const PassLimits *limits,
                           PassBuffers *workspace);

typedef struct {
    const ModelWeights *model;
    const KvPool *kv;
    const KvLayer *kv_layers; /* A Layer's `cache` is an index here. */
    const PassBuffers *work;
    const Plan *plan;
    bool returns_experts; /* Every token must pass every router, even if it gives no output. */

    /* Gets the time after each matrix product, by which a long pass is told from a stuck one. */
    _Atomic double *last_progress;
} Forward;

/*
 * For a back end to launch. It stores every token's keys and values, leaves the outputs' logits and
 * the reads' results in the workspace, and samples the logits. `forward` must last until it is
 * collected.
 */
Computation forward_computation(Forward *forward);
