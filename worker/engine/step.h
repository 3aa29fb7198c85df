/* Runs one batch that the caller has grouped. worker.proto gives the meaning of each field. */
#pragma once

#include "scheduler/owners.h"
#include "worker/engine/engine.h"
#include "worker/forward/readout.h"
#include "worker/forward/sampling.h"

typedef struct {
    uint64_t sequence_id;
    uint64_t adapter_handle;
    size_t position;
    const uint32_t *tokens;
    size_t token_count;
    Sampling sampling;
    Text allowed_tokens;
    size_t output_count;

    /*
     * Each of the row's last `output_count` tokens gives an output of this kind. A step does not
     * pool: a caller that wants a mean asks for every token's hidden state.
     */
    Readout readout;
    float *values; /* The caller's room for step_row_value_capacity floats. */

    bool has_activation;
    Scope scope; /* For a row at position 0. */

    /* Filled in by the step. */
    Status status;
    size_t length;
    size_t cached_tokens;
    size_t first_output; /* Where its own start among the step's outputs and logits. */
    size_t value_count;  /* The floats written to `values`, output after output. 0 on failure. */

    /* The step's own. */
    Sequence claim; /* It holds the adapter of a row that starts a sequence. */
    bool awaits_pass;
} StepRow;

/* How many outputs a row asks for. It has so many places among the step's, also if it fails. */
static inline size_t step_row_outputs(const StepRow *row)
{
    return row->readout.kind == OUTPUT_NONE ? 0 : row->output_count > 0 ? row->output_count : 1;
}

typedef struct {
    const char *owner;
    uint64_t number;
    bool release_all;
    const uint64_t *release;
    size_t release_count;

    StepRow *rows;
    size_t row_count;
    bool sequential; /* One pass for each adapter. */

    /*
     * These have a place for each output of each row, in order, and either may be NULL. A row that
     * asks for values is treated here like a row that failed.
     */
    Sampled *outputs; /* Those of a failed row mean nothing. */
    float *logits;    /* [outputs, vocab]; those of a failed row are NaN. */

    /* Filled in by the step. */
    size_t forward_passes;
    size_t free_pages;
    uint64_t last_number; /* The highest that the owner has sent. */

    Owner *sequences; /* The step's own. */
} Step;

/* Any thread may ask, so that an oversized step is refused before memory is spent on it. */
Status step_check_rows(const Engine *engine, size_t row_count);
Status step_count_outputs(const Engine *engine, const Step *step, size_t *output_count);

/*
 * The most floats that a row can give, whatever its adapter: 0 for a kind without values. Any
 * thread may ask, once step_count_outputs has accepted the step.
 */
size_t step_row_value_capacity(const Engine *engine, const StepRow *row);

/*
 * A step's life. It begins by freeing sequences and claiming adapters, and is ready once those are
 * in memory. Other steps may run while it waits, but not from step_admit to step_finish. Just
 * before step_admit, replay_schedule must have nothing left to do.
 *
 *   step_begin, step_is_ready..., step_admit, (step_schedule, the pass, step_settle)...,
 * step_finish
 *
 * A failure is the whole step's, and no row has run. A bad row fails only itself. If step_begin
 * succeeds, step_finish must follow, whatever happens between them.
 */
Status step_begin(Engine *engine, Step *step);
bool step_is_ready(const Step *step);
Status step_admit(Engine *engine, Step *step);

/* Makes the engine's pass out of rows that have not run. False if none is left. */
bool step_schedule(Engine *engine, Step *step);
void step_settle(Engine *engine, Step *step);
void step_finish(Engine *engine, Step *step);

/* All of these, for a caller who has the engine to itself and evicts no adapter. */
Status step_run(Engine *engine, Step *step);

/* Frees every owner's sequences. Rows of those that are in flight, or are to run, fail. */
void step_release_all(Engine *engine);
