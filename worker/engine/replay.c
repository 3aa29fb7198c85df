#include "worker/engine/replay.h"

#include "common/sizes.h"
#include "common/system.h"
#include "worker/engine/room.h"
#include "worker/engine/state.h"

static size_t missing_tokens(const Sequence *sequence)
{
    return tokens_count(&sequence->tokens) - sequence->length;
}

/* Returns the row's sequence if the row continues it and it must be recomputed, or else NULL. */
static OwnedSequence *find_preempted(const Step *step, const StepRow *row)
{
    OwnedSequence *owned = owner_find(step->sequences, row->sequence_id);
    bool goes_on = owned != NULL && row->position > 0 && !failed(row->status);

    return goes_on && missing_tokens(&owned->sequence) > 0 ? owned : NULL;
}

static bool awaits_adapter(const Sequence *sequence)
{
    return sequence->adapter != NULL && sequence->adapter->residence == ADAPTER_SWAPPING_IN;
}

/* The prefix cache often still has most of the pages. */
static Status take_room(Engine *engine, Sequence *sequence)
{
    Extension extension = {sequence->adapter, sequence->length, .count = missing_tokens(sequence),
                           .scope = sequence->scope};
    Placement placement;

    TRY(room_hold_adapter(engine, sequence, 0));
    if (sequence->adapter != NULL && sequence->adapter->residence == ADAPTER_EVICTED) {
        return sequence->adapter->failure;
    }
    return awaits_adapter(sequence) ? success()
                                    : room_extend(engine, sequence, &extension, &placement);
}

/* Two rows that name one sequence are refused only by step_admit. */
static bool is_in_pass(const Pass *pass, const Sequence *sequence)
{
    for (size_t index = 0; index < pass->row_count; index++) {
        if (pass->rows[index].sequence == sequence) {
            return true;
        }
    }
    return false;
}

static void add_chunk(Engine *engine, Sequence *sequence, size_t tag)
{
    Pass *pass = &engine->pass;
    size_t budget = smaller(engine->batcher.limits.prompt_tokens, pass->limits.tokens);
    size_t count = smaller(missing_tokens(sequence), budget - pass->token_count);

    if (count > 0) {
        *pass_next_row(pass) = (PassRow){sequence, count, .tag = tag};
        pass_add_row(pass);
    }
}

ReplayState replay_schedule(Engine *engine, Step *step)
{
    bool is_waiting = false;

    /* step_admit reports a failure to find the owner. */
    if (failed(owners_get(&engine->owners, step->owner, &step->sequences)) ||
        !step->sequences->was_preempted) {
        return REPLAY_DONE;
    }
    step->sequences->last_heard = system_seconds();

    pass_begin(&engine->pass);
    for (size_t index = 0; index < step->row_count; index++) {
        StepRow *row = &step->rows[index];
        OwnedSequence *owned = find_preempted(step, row);
        if (owned == NULL || is_in_pass(&engine->pass, &owned->sequence)) {
            continue;
        }

        row->status = take_room(engine, &owned->sequence);
        if (failed(row->status)) {
            owners_preempt(&engine->owners, owned);
        } else if (awaits_adapter(&owned->sequence)) {
            is_waiting = true;
        } else {
            add_chunk(engine, &owned->sequence, index);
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
        if (chunk->sequence != NULL) {
            row->status = pass_row_status(pass, chunk);
            sequence_advance(&engine->resources, chunk->sequence,
                             failed(row->status) ? 0 : chunk->token_count);
        }
    }
}
