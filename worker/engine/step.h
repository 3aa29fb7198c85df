/* Runs one batch that the caller has grouped. worker.proto gives the meaning of each field. */
#pragma once

#include "worker/engine/engine.h"
#include "worker/engine/sampling.h"

typedef struct {
    uint64_t sequence_id;
    uint64_t adapter_handle;
    size_t position;
    const uint32_t *tokens;
    size_t token_count;
    Sampling sampling;
    Text allowed_tokens;

    /* Filled in by the step. */
    Status status;
    size_t length;
    size_t cached_tokens;
    Sampled sampled;
    Sequence claim; /* It holds the adapter of a row that starts a sequence. */
} StepRow;

typedef struct {
    const char *owner;
    uint64_t number;
    bool release_all;
    const uint64_t *release;
    size_t release_count;

    StepRow *rows;
    size_t row_count;
    bool sequential; /* One pass for each adapter. */
    float *logits;   /* [row_count, vocab], or NULL. A failed row is all NaN. */

    /* Filled in by the step. */
    size_t forward_passes;
    size_t free_pages;
} Step;

/* Any thread may ask, so that an oversized step is refused before memory is spent on it. */
Status step_check_size(const Engine *engine, size_t row_count, size_t token_count);

/*
 * A step has two halves, with a wait between them if an adapter has to come back. The first frees
 * sequences and claims adapters. If it succeeds, the second must follow once the step is ready.
 *
 * A failure is the whole step's, and no row has run. A bad row fails only itself.
 */
Status step_begin(Engine *engine, Step *step);
bool step_is_ready(const Step *step);
Status step_finish(Engine *engine, Step *step);

/* Both halves, for an engine that evicts no adapter. */
Status step_run(Engine *engine, Step *step);
