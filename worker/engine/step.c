#include "worker/engine/step.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/system.h"
#include "worker/engine/replay.h"
#include "worker/engine/room.h"
#include "worker/engine/state.h"
#include "worker/engine/step_checks.h"

static size_t sampled_count(const StepRow *row)
{
    return row->readout.kind == OUTPUT_TOKEN ? step_row_outputs(row) : 0;
}

/* Returns the adapter memory that restarting this row's sequence will set free. */
static size_t credit_of(const Step *step, const StepRow *row)
{
    const Sequence *sequence = step_sequence_of(step, row);
    const AdapterVersion *adapter = sequence->adapter;

    if (!sequence->holds_adapter || adapter->holds > 1 ||
        (!adapter_is_evictable(adapter) && (adapter->names > 0 || adapter->users > 1))) {
        return 0;
    }
    for (const StepRow *other = step->rows; other < step->rows + step->row_count; other++) {
        if (other->adapter_handle == handle_of(adapter)) {
            return 0;
        }
    }
    return adapter->content.size_bytes;
}

static Status claim_adapter(Engine *engine, const Step *step, StepRow *row, size_t *credit)
{
    AdapterVersion *adapter = NULL;

    TRY(engine_check_admission(engine));
    TRY(step_check_row(engine, step, row, &adapter));
    size_t own_credit = credit_of(step, row);

    sequence_set_adapter(&engine->resources, &row->claim, adapter);
    TRY(room_hold_adapter(engine, &row->claim, *credit + own_credit));
    *credit += own_credit;
    return success();
}

static Status find_owner(Engine *engine, Step *step)
{
    TRY(owners_get(&engine->owners, step->owner, &step->sequences));
    uint64_t highest = step->sequences->highest_step;

    step->sequences->last_heard = system_seconds();
    if (step->number != 0 && step->number < highest) {
        return failure(STATUS_ABORTED,
                       "step_number %" PRIu64 " is late: this owner has already sent %" PRIu64,
                       step->number, highest);
    }
    step->last_number = step->sequences->highest_step = step->number != 0 ? step->number : highest;
    return success();
}

Status step_begin(Engine *engine, Step *step)
{
    size_t output_count = 0;
    size_t first_output = 0;
    size_t credit = 0;

    TRY(step_count_outputs(engine, step, &output_count));
    TRY(find_owner(engine, step));

    if (step->release_all) {
        owners_release_all(&engine->owners, step->sequences);
    }
    for (size_t index = 0; index < step->release_count; index++) {
        owners_release(&engine->owners, owner_find(step->sequences, step->release[index]));
    }

    step->forward_passes = 0;
    for (size_t index = 0; index < step->row_count; index++) {
        StepRow *row = &step->rows[index];

        row->cached_tokens = 0;
        row->value_count = 0;
        row->first_output = first_output;
        row->claim = (Sequence){0};
        row->awaits_pass = false;
        row->status = row->position == 0 ? claim_adapter(engine, step, row, &credit) : success();
        if (step->logits != NULL) {
            row->logits.f32 = step->logits + first_output * engine->info.limits.vocab_size;
        }
        first_output += step_row_outputs(row);
    }
    return success();
}

bool step_is_ready(const Step *step)
{
    for (size_t index = 0; index < step->row_count; index++) {
        const Sequence *claim = &step->rows[index].claim;

        if (claim->holds_adapter && claim->adapter->residence == ADAPTER_SWAPPING_IN) {
            return false;
        }
    }
    return true;
}

/* Cuts a row's sequence to `length`, and frees it if that leaves nothing. */
static void end_row(Engine *engine, OwnedSequence *owned, StepRow *row, size_t length)
{
    row->length = owned->sequence.tokens.own.count = length;
    sequence_truncate(&engine->resources, &owned->sequence, length);
    owners_touch(&engine->owners, owned, system_seconds());
    owned->owner->last_heard = owned->last_used;
    if (length == 0) {
        owners_release(&engine->owners, owned);
    }
}

/* Finishes a row whose tokens are all computed or cached. */
static void complete_row(Engine *engine, OwnedSequence *owned, StepRow *row, size_t computed)
{
    bool is_prefill = row->token_count > 1 || row->readout.kind != OUTPUT_TOKEN;

    row->cached_tokens = row->token_count - computed;
    engine->statistics.cached_tokens += row->cached_tokens;
    engine->statistics.prompt_tokens += is_prefill ? row->token_count : 0;
    engine->statistics.sampled_tokens += sampled_count(row);
    if (owned->sequence.adapter != NULL) {
        owned->sequence.adapter->step_tokens += row->token_count;
    }

    sequence_advance(&engine->resources, &owned->sequence, computed);
    end_row(engine, owned, row, row->position + row->token_count);
}

/* Readies a row's sequence for its tokens. It changes nothing until only the device can fail. */
static Status admit_row(Engine *engine, const Step *step, StepRow *row)
{
    OwnedSequence *owned = owner_find(step->sequences, row->sequence_id);
    bool is_new = owned == NULL;
    AdapterVersion *adapter = row->claim.adapter;
    Placement placement;

    row->length = is_new ? 0 : tokens_count(&owned->sequence.tokens);
    TRY(row->status);
    TRY(row->position > 0 ? step_check_row(engine, step, row, &adapter) : success());
    if (adapter != NULL && adapter->residence == ADAPTER_EVICTED) {
        return adapter->failure;
    }

    size_t length = row->position + row->token_count;
    if (length > row->length) {
        TRY(owners_make_room(&engine->owners, length - row->length, step->sequences->last_heard));
    }
    if (is_new) {
        TRY(room_check_new_sequence(engine));
        TRY(owners_add(&engine->owners, step->sequences, row->sequence_id, &owned));
    }
    Extension extension = {adapter,
                           row->position,
                           row->tokens,
                           row->token_count,
                           larger(step_row_outputs(row), step_row_routed(row)),
                           .scope = row->position == 0 ? row->scope : owned->sequence.scope};
    Status status = room_extend(engine, &owned->sequence, &extension, &placement);
    if (failed(status)) {
        owners_release(&engine->owners, is_new ? owned : NULL);
        return status;
    }

    if (row->position == 0) {
        sequence_set_adapter(&engine->resources, &owned->sequence, adapter);

        /* The claim has already made room. */
        sequence_hold_adapter(&engine->resources, &owned->sequence, 0);
    }
    status = room_copy_pages(engine, &owned->sequence, &placement);
    if (failed(status)) {
        end_row(engine, owned, row, owned->sequence.length);
        return status;
    }

    /* A chunk needs no pass if it gives no output and the cache has all of it. */
    row->awaits_pass = owned->sequence.length < tokens_count(&owned->sequence.tokens);
    if (!row->awaits_pass) {
        complete_row(engine, owned, row, 0);
    }
    return success();
}

Status step_admit(Engine *engine, Step *step)
{
    /*
     * The owner is checked again, because a later step may have overtaken this one while it waited.
     */
    TRY(find_owner(engine, step));

    for (size_t index = 0; index < step->row_count; index++) {
        step->rows[index].status = admit_row(engine, step, &step->rows[index]);
    }
    return success();
}

/* Fails a row whose sequence step_release_all has freed since it was admitted. */
static void abandon_row(StepRow *row)
{
    row->status = failure(STATUS_UNAVAILABLE, "the worker freed the sequence during the step");
    row->length = 0;
}

static void add_row(Engine *engine, const Step *step, StepRow *row)
{
    OwnedSequence *owned = owner_find(step->sequences, row->sequence_id);
    OutputSettings settings = {row->sampling, row->allowed_tokens};

    if (owned == NULL) {
        abandon_row(row);
        return;
    }

    *pass_next_row(&engine->pass) = (PassRow){
        .sequence = &owned->sequence,
        .token_count = tokens_count(&owned->sequence.tokens) - owned->sequence.length,
        .output_count = sampled_count(row),
        .read_count = step_row_outputs(row) - sampled_count(row),
        .readout = &row->readout,
        .scoring = settings,
        .newest = settings,
        .logits = logits_are_wanted(&row->logits) && sampled_count(row) > 0 ? &row->logits : NULL,
        .wants_experts = step_row_routed(row) > 0,
        .tag = (size_t)(row - step->rows),
    };
    pass_add_row(&engine->pass);
}

bool step_schedule(Engine *engine, Step *step)
{
    const Pass *pass = &engine->pass;

    pass_begin(&engine->pass);
    for (size_t index = 0; index < step->row_count; index++) {
        StepRow *row = &step->rows[index];
        bool may_join = !step->sequential || pass->row_count == 0 ||
                        row->adapter_handle == handle_of(pass->rows[0].sequence->adapter);

        if (row->awaits_pass && may_join) {
            row->awaits_pass = false;
            add_row(engine, step, row);
        }
    }
    return engine_schedule_pass(engine);
}

static void settle_row(Engine *engine, const Step *step, const PassRow *computed)
{
    StepRow *row = &step->rows[computed->tag];
    OwnedSequence *owned = owner_find(step->sequences, row->sequence_id);

    if (computed->sequence == NULL) {
        abandon_row(row);
        return;
    }

    /* The pass has overwritten whatever followed `position`, so a failure stops there. */
    row->status = pass_row_status(&engine->pass, computed);
    if (failed(row->status)) {
        end_row(engine, owned, row, row->position);
        return;
    }

    if (step->outputs != NULL) {
        memcpy(step->outputs + row->first_output, computed->outputs,
               computed->output_count * sizeof(Sampled));
    }
    if (computed->value_count > 0) {
        row->value_count = computed->value_count;
        memcpy(row->values, pass_row_values(&engine->pass, computed),
               row->value_count * sizeof(float));
    }
    if (computed->wants_experts) {
        RoutedExperts experts = routed_experts_after(pass_row_experts(&engine->pass, computed),
                                                     computed->token_count - step_row_routed(row));

        memcpy(row->routed_experts, experts.ids, routed_experts_size(experts));
    }
    complete_row(engine, owned, row, computed->token_count);
}

void step_settle(Engine *engine, Step *step)
{
    engine_release_pass(engine);
    step->forward_passes++;

    for (size_t index = 0; index < engine->pass.row_count; index++) {
        settle_row(engine, step, &engine->pass.rows[index]);
    }
}

void step_finish(Engine *engine, Step *step)
{
    for (size_t index = 0; index < step->row_count; index++) {
        StepRow *row = &step->rows[index];

        if (failed(row->status) || sampled_count(row) == 0) {
            logits_blank(&row->logits, step_row_outputs(row), engine->info.limits.vocab_size);
        }
        sequence_clear(&engine->resources, &row->claim);
    }
    step->free_pages = page_pool_room(&engine->resources.pages);
}

Status step_run(Engine *engine, Step *step)
{
    TRY(step_begin(engine, step));
    while (replay_schedule(engine, step) == REPLAY_SCHEDULED) {
        pass_launch(&engine->pass);
        pass_collect(&engine->pass);
        replay_settle(engine, step);
    }

    Status status = step_admit(engine, step);

    while (step_schedule(engine, step)) {
        pass_launch(&engine->pass);
        pass_collect(&engine->pass);
        step_settle(engine, step);
    }
    step_finish(engine, step);
    return status;
}

void step_release_all(Engine *engine)
{
    owners_expire(&engine->owners, INFINITY);
}
