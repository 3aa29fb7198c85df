#include "worker/engine/replay.h"

#include "common/sizes.h"
#include "common/system.h"
#include "worker/engine/room.h"
#include "worker/engine/state.h"
#include "worker/engine/step_checks.h"

/* Returns the row's sequence if the row is valid and cannot resume it yet, or else NULL. */
static OwnedSequence *find_incomplete(const Engine *engine, const Step *step, StepRow *row)
{
    OwnedSequence *owned = owner_find(step->sequences, row->sequence_id);

    if (owned == NULL || failed(row->status) ||
        sequence_can_resume(&engine->resources.pages, &owned->sequence, row->position)) {
        return NULL;
    }
    row->status = step_check_row(engine, step, row, &(AdapterVersion *){NULL});
    return failed(row->status) ? NULL : owned;
}

static bool awaits_adapter(const Sequence *sequence)
{
    return sequence->adapter != NULL && sequence->adapter->residence == ADAPTER_SWAPPING_IN;
}

static Status take_adapter(Engine *engine, Sequence *sequence)
{
    const AdapterVersion *adapter = sequence->adapter;

    TRY(room_hold_adapter(engine, sequence, 0));
    return adapter != NULL && adapter->residence == ADAPTER_EVICTED ? adapter->failure : success();
}

/* Adds as much of what the sequence lacks before `position` as the pass has room for. */
static Status add_chunk(Engine *engine, Sequence *sequence, size_t position, size_t tag)
{
    Pass *pass = &engine->pass;
    size_t room = engine->batcher.limits.prompt_tokens - pass->token_count;
    Placement placement;

    if (room == 0) {
        return success();
    }

    /* The prefix cache often still has most of the pages. */
    sequence_go_back(&engine->resources, sequence, position);
    if (sequence->length < position) {
        Extension extension = {sequence->adapter, sequence->length,
                               .count = position - sequence->length, .scope = sequence->scope,
                               .chunk = room};

        TRY(room_extend(engine, sequence, &extension, &placement));
        TRY(room_copy_pages(engine, sequence, &placement));
    }
    if (sequence->length < position) {
        *pass_next_row(pass) =
            (PassRow){sequence, smaller(position - sequence->length, room), .tag = tag};
        pass_add_row(pass);
    }
    return success();
}

ReplayState replay_schedule(Engine *engine, Step *step)
{
    bool is_waiting = false;

    /* step_admit reports a failure to find the owner. */
    if (failed(owners_get(&engine->owners, step->owner, &step->sequences))) {
        return REPLAY_DONE;
    }
    step->sequences->last_heard = system_seconds();

    pass_begin(&engine->pass);
    for (size_t index = 0; index < step->row_count; index++) {
        StepRow *row = &step->rows[index];
        OwnedSequence *owned = find_incomplete(engine, step, row);
        if (owned == NULL) {
            continue;
        }

        row->status = take_adapter(engine, &owned->sequence);
        if (awaits_adapter(&owned->sequence)) {
            is_waiting |= !failed(row->status);
        } else if (!failed(row->status)) {
            row->status = add_chunk(engine, &owned->sequence, row->position, index);
        }
        if (failed(row->status)) {
            owners_preempt(&engine->owners, owned);
        }
    }

    if (engine->pass.row_count > 0 && engine_schedule_pass(engine)) {
        return REPLAY_SCHEDULED;
    }
    return is_waiting ? REPLAY_WAITING : REPLAY_DONE;
}

void replay_settle(Engine *engine, Step *step)
{
    const Pass *pass = &engine->pass;

    engine_release_pass(engine);
    step->forward_passes++;

    for (const PassRow *chunk = pass->rows; chunk < pass->rows + pass->row_count; chunk++) {
        StepRow *row = &step->rows[chunk->tag];

        /* If the sequence was freed meanwhile, step_admit finds that. */
        if (chunk->sequence == NULL) {
            continue;
        }

        row->status = pass_row_status(pass, chunk);
        if (failed(row->status)) {
            sequence_truncate(&engine->resources, chunk->sequence, chunk->sequence->length);
        } else {
            sequence_advance(&engine->resources, chunk->sequence, chunk->token_count);
        }
    }
}
