/*
 * One forward pass: its rows, its plan and its results. It is used again and again, in this order:
 *
 *   pass_begin, pass_add_row..., pass_schedule, pass_launch, pass_collect, pass_release
 *
 * From pass_schedule to pass_release it has a lease on each row's sequence. In that time the
 * sequence's owner may clear and free it, and the kernels still find its pages and its adapter.
 * pass_launch and pass_collect touch nothing but the pass and the device.
 */
#pragma once

#include "worker/forward/forward.h"
#include "worker/forward/plan.h"

typedef enum {
    PASS_IDLE, /* It has no lease. */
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

    /* One run of outputs that has all whose logits are wanted, so that one copy brings them. */
    size_t first_returned;
    size_t returned_count;
    size_t value_count; /* The values of all rows together. */

    /* Results. They last until the next pass is collected, so they can be delivered beside it. */
    Sampled *outputs;
    Status status;
    double launch_time;
    double seconds;
} Pass;

/* `forward` has no plan yet. Destroy the pass whether or not this succeeds; a zeroed one too. */
Status pass_create(const Forward *forward, const PassLimits *limits, Pass *pass);
void pass_destroy(Pass *pass);

/* Call once, before any KV page is in use. A GPU takes a few seconds to tune and check itself. */
Status pass_warm_up(Pass *pass);

void pass_begin(Pass *pass);

/* Where the caller describes a row before it adds it. All but the pass's own fields must be set. */
PassRow *pass_next_row(Pass *pass);

/* The caller keeps to the other limits. False if the row's adjustments do not fit this pass. */
bool pass_add_row(Pass *pass);

/* Lengthens a row that was added by the next token of its `draft`. False if there is no room. */
bool pass_add_draft_token(Pass *pass, PassRow *row);

/* False if there is no row, and so nothing to launch. */
bool pass_schedule(Pass *pass);

void pass_launch(Pass *pass);
void pass_collect(Pass *pass);

/* Ends the leases. A row whose sequence was cleared meanwhile gets NULL for it. */
void pass_release(Pass *pass, Resources *resources);

/* The `value_count` values of a row of the collected pass. They last until the next launch. */
const float *pass_row_values(const Pass *pass, const PassRow *row);

/* What became of a row of the collected pass. The outputs of its draft do not count. */
Status pass_row_status(const Pass *pass, const PassRow *row);
