/*
 * One forward pass: its rows, its plan and its results. It is reused, with calls in this order:
 *
 *   pass_begin, pass_add_row..., pass_schedule, pass_launch, pass_collect, pass_release
 *
 * From pass_schedule to pass_release the pass has a lease on each row's sequence. The sequence's
 * owner may clear and free it meanwhile, and the lease keeps its pages and its adapter alive.
 * pass_launch and pass_collect touch nothing but the pass and the device.
 */
#pragma once

#include "worker/forward/forward.h"
#include "worker/forward/plan.h"
#include "worker/forward/routed_experts.h"

typedef enum {
    PASS_IDLE, /* The pass holds no lease. */
    PASS_SCHEDULED,
    PASS_IN_FLIGHT,
    PASS_COLLECTED,
} PassState;

typedef struct {
    PassLimits limits;
    Forward forward;
    PlanStorage storage;

    PassState state;
    PassRow *rows;
    size_t row_count;
    size_t token_count;
    size_t output_count;
    size_t adjustment_count;
    Plan plan;

    /*
     * The shortest range of outputs that includes all whose logits are wanted. One copy brings it.
     */
    size_t first_returned;
    size_t returned_count;
    size_t value_count;   /* The values of all rows together. */
    size_t routed_tokens; /* The first tokens, up to the last whose experts are wanted. */

    /* The results last until the next pass is collected, so they can be delivered while it runs. */
    Sampled *outputs;
    uint16_t *routed_experts; /* The experts of the first `routed_tokens`. */
    Status status;
    double launch_time;
    double seconds;
} Pass;

/*
 * `forward` needs no plan. Destroy the pass whether or not this succeeds. A zeroed one can be too.
 */
Status pass_create(const Forward *forward, const PassLimits *limits, Pass *pass);
void pass_destroy(Pass *pass);

/* Call once, before any KV page is in use. A GPU takes a few seconds to tune and check itself. */
Status pass_warm_up(Pass *pass);

void pass_begin(Pass *pass);

/*
 * Returns the row to fill in before pass_add_row. Set every field but those that the pass fills in.
 */
PassRow *pass_next_row(Pass *pass);

/* Returns false if the row's adjustments do not fit. The caller must keep to the other limits. */
bool pass_add_row(Pass *pass);

/*
 * Appends the next token of its `draft` to a row that was added. Returns false if there is no room.
 */
bool pass_add_draft_token(Pass *pass, PassRow *row);

/* Builds the plan and takes the leases. Returns false if there is no row to launch. */
bool pass_schedule(Pass *pass, Resources *resources);

void pass_launch(Pass *pass);
void pass_collect(Pass *pass);

/* Ends the leases. If a row's sequence was cleared meanwhile, its `sequence` becomes NULL. */
void pass_release(Pass *pass, Resources *resources);

/* The `value_count` values of a row of the collected pass. They last until the next launch. */
const float *pass_row_values(const Pass *pass, const PassRow *row);

/* The experts of all tokens of a row that wanted them. They last as the outputs do. */
RoutedExperts pass_row_experts(const Pass *pass, const PassRow *row);

/* Returns whether a row of the collected pass succeeded. The outputs of its draft do not count. */
Status pass_row_status(const Pass *pass, const PassRow *row);
