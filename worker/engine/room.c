#include "worker/engine/room.h"

#include "common/log.h"
#include "common/system.h"
#include "worker/engine/state.h"

bool room_reclaim_from_silent(Engine *engine)
{
    size_t count = owners_preempt_silent(&engine->owners, system_seconds());

    if (count > 0) {
        log_info("preempted %zu sequences whose owners were silent for %g s", count,
                 OWNER_SILENCE_SECONDS);
    }
    return count > 0;
}

Status room_extend(Engine *engine, Sequence *sequence, const Extension *extension,
                   Placement *placement)
{
    Status status = sequence_extend(&engine->resources, sequence, extension, placement);

    while (placement->lacking_pages > 0 &&
           (room_reclaim_from_silent(engine) ||
            batcher_preempt_for_step(&engine->batcher, placement->lacking_pages))) {
        status = sequence_extend(&engine->resources, sequence, extension, placement);
    }
    return status;
}

Status room_copy_pages(Engine *engine, Sequence *sequence, const Placement *placement)
{
    Backend *backend = engine->info.model.backend;
    Status status = success();

    for (size_t index = 0; index < placement->copy_count && !failed(status); index++) {
        PageCopy copy = placement->copies[index];

        status = backend->copy_page(backend, &engine->info.kv, copy.source, copy.target);
    }
    if (failed(status)) {
        sequence_truncate(&engine->resources, sequence,
                          sequence->length - sequence->length % PAGE_TOKENS);
    }
    return status;
}

Status room_hold_adapter(Engine *engine, Sequence *sequence, size_t credit)
{
    Status status = sequence_hold_adapter(&engine->resources, sequence, credit);

    return failed(status) && room_reclaim_from_silent(engine)
               ? sequence_hold_adapter(&engine->resources, sequence, credit)
               : status;
}

Status room_check_new_sequence(Engine *engine)
{
    const Batcher *batcher = &engine->batcher;

    if (batcher->queue.count > 0 && batcher->needs_pages_from_steps &&
        !room_reclaim_from_silent(engine)) {
        return failure(STATUS_RESOURCE_EXHAUSTED,
                       "the KV pool is full: Step sequences hold more than half of it, and a "
                       "prompt is waiting for pages; release sequences or raise --kv-tokens");
    }
    return success();
}
