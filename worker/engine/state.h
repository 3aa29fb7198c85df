/* The engine's state, shared by the files of this folder. */
#pragma once

#include <stdatomic.h>

#include "scheduler/batcher.h"
#include "scheduler/owners.h"
#include "worker/engine/engine.h"
#include "worker/engine/generation/grammar_workers.h"
#include "worker/forward/pass.h"
#include "worker/weights/adapter_weights.h"

/* A row with no more adjustments than this always fits a pass. Beside those, any one other does. */
enum {
    ADJUSTMENTS_PER_ROW = 4096
};

/*
 * Invariants, whenever a pass is scheduled or settled:
 *
 * - Every page in use belongs to a stream, to a Step sequence, or to a lease of the pass.
 * - The pass is within the limits, and has pages for every token that it computes.
 */
struct Engine {
    EngineInfo info;
    PassBuffers workspace;
    Pass pass; /* One is in flight at a time. */

    AdapterStore store;
    Resources resources;
    Owners owners;
    Batcher batcher;
    Work *work; /* The batcher's next batch. */
    GrammarWorkers *grammar_workers;
    size_t
        paused_count; /* Of answers whose next mask has not been taken from the grammar workers. */

    TAILQ_HEAD(, Answer) undelivered; /* Those with delta for their listeners. */
    Statistics statistics;
    atomic_bool is_draining;
    _Atomic double last_progress; /* By system_seconds. Infinite while its loop sleeps. */
};

/* Both wrap the pass's function of that name: see pass.h. */
bool engine_schedule_pass(Engine *engine);
void engine_release_pass(Engine *engine);

/* For an `assert`: see scheduler/invariants.h. */
bool engine_is_sound(const Engine *engine);
