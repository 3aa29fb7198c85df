/* Runs one batch that the caller has grouped. worker.proto gives the meaning of each field. */
#pragma once

#include "scheduler/owners.h"
#include "worker/engine/engine.h"
#include "worker/forward/logits.h"
#include "worker/forward/readout.h"
#include "worker/forward/routed_experts.h"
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

    /* The caller's room for the row's logits. If the step has `logits`, it sets `f32` itself. */
    LogitsTarget logits;

    ExpertsRequest experts;
    uint16_t *routed_experts; /* The caller's room for the experts of step_row_routed tokens. */

    Scope scope; /* This is used only by a row at position 0. */
    bool has_activation;

    /* Only the step uses these fields. */
    bool awaits_pass;
    Sequence claim; /* This holds the adapter of a row that starts a sequence. */

    /* The step fills in these results. */
    Status status;
    size_t length;
    size_t cached_tokens;
    size_t first_output; /* The index of the row's first place in the step's outputs and logits. */
    size_t value_count;  /* The floats written to `values`, output after output. 0 on failure. */
} StepRow;

/*
 * Returns how many outputs a row asks for. It has that many places in the step's, even if it fails.
 */
static inline size_t step_row_outputs(const StepRow *row)
{
    return row->readout.kind == OUTPUT_NONE ? 0 : row->output_count > 0 ? row->output_count : 1;
}

/* Returns how many of the row's last tokens give their experts. */
static inline size_t step_row_routed(const StepRow *row)
{
    size_t skipped = row->experts.start - smaller(row->experts.start, row->position);

    return row->experts.is_wanted ? row->token_count - smaller(row->token_count, skipped) : 0;
}

typedef struct {
    const char *owner;
    uint64_t number;
    bool release_all;
    const uint64_t *release;
    size_t release_count;

    StepRow *rows;
    size_t row_count;
    bool sequential; /* Each adapter gets a pass of its own. */

    /*
     * These have a place for each output of each row, in order, and either may be NULL. A row that
     * asks for values is treated here like a row that failed.
     */
    Sampled *outputs; /* A failed row's outputs mean nothing. */
    float *logits;    /* [outputs, vocab]; those of a failed row are NaN. */

    /* The step fills in these results. */
    size_t forward_passes;
    size_t free_pages;
    uint64_t last_number; /* The highest step number that the owner has sent. */

    Owner *sequences; /* Only the step uses this field. */
} Step;

/* Any thread may call these, so that an oversized step is refused before memory is spent on it. */
Status step_check_rows(const Engine *engine, size_t row_count);
Status step_count_outputs(const Engine *engine, const Step *step, size_t *output_count);

/*
 * The most floats that a row can give, whatever its adapter: 0 for a kind without values. Any
 * thread may ask, once step_count_outputs has accepted the step.
 */
size_t step_row_value_capacity(const Engine *engine, const StepRow *row);

/*
 * A step goes through these calls:
 *
 *   step_begin
 *   step_is_ready, until it returns true
 *   replay_schedule, until it returns REPLAY_DONE
 *   step_admit
 *   step_schedule, the pass and step_settle, until step_schedule returns false
 *   step_finish
 *
 * step_begin frees the released sequences and claims the adapters, and the step is ready once those
 * are in memory. Other steps may run while it waits, but not from step_admit to step_finish.
 *
 * If one of these functions fails, the whole step has failed and no row has run. A bad row fails
 * only itself. If step_begin succeeds, step_finish must follow, whatever happens between them.
 */
Status step_begin(Engine *engine, Step *step);
bool step_is_ready(const Step *step);
Status step_admit(Engine *engine, Step *step);

/* Builds the engine's pass from rows that have not run. Returns false if none is left. */
bool step_schedule(Engine *engine, Step *step);
void step_settle(Engine *engine, Step *step);
void step_finish(Engine *engine, Step *step);

/*
 * Runs a step from begin to finish, for a caller that has the engine to itself and evicts nothing.
 */
Status step_run(Engine *engine, Step *step);

/* Frees every owner's sequences. Their rows that are in flight or still to run fail. */
void step_release_all(Engine *engine);
