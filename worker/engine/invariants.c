#undef NDEBUG /* The caller's build decides whether these checks run. */

#include "scheduler/invariants.h"

#include <assert.h>

#include "worker/engine/state.h"

static void check_leases(const Engine *engine, size_t *held_pages)
{
    const Pass *pass = &engine->pass;

    assert(pass->plan.tokens.count <= pass->limits.tokens);
    assert(pass->plan.outputs.count <= pass->limits.outputs);

    for (const PassRow *row = pass->rows; row < pass->rows + pass->row_count; row++) {
        const Sequence *sequence = row->lease.sequence;

        if (sequence == NULL) {
            sequence = &row->lease.remains;
            sequence_is_sound(&engine->resources, sequence, held_pages);
        }
        assert(sequence_can_compute(&engine->resources.pages, sequence, row->token_count));
    }
}

bool engine_is_sound(const Engine *engine)
{
    size_t held_pages = 0;

    if (engine->pass.state != PASS_IDLE) {
        check_leases(engine, &held_pages);
    }
    return batcher_is_sound(&engine->batcher, &held_pages) &&
           owners_are_sound(&engine->owners, &held_pages) &&
           resources_are_sound(&engine->resources, held_pages);
}
