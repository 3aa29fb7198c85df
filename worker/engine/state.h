/* The engine's state, shared by the files of this folder. */
#pragma once

#include <stdatomic.h>

#include "scheduler/batcher.h"
#include "scheduler/owners.h"
#include "worker/engine/engine.h"
#include "worker/engine/generation/grammar_workers.h"
#include "worker/forward/pass.h"
#include "worker/weights/adapter_weights.h"

/* A pass has room for this many adjustments in every row, and for one row with any number. */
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

        /* The answers whose next mask has not yet been taken from the grammar workers. */
        paused_count;

    /* The answers with a delta that their listener has not heard. */
    TAILQ_HEAD(, Answer) undelivered;

    Statistics statistics;
    atomic_bool is_draining;

    /* A time from system_seconds, or infinity while the loop sleeps. */
    _Atomic double last_progress;
};

/* These wrap pass_schedule and pass_release: see pass.h. */
bool engine_schedule_pass(Engine *engine);
void engine_release_pass(Engine *engine);

/* Checks the invariants, for an `assert`: see scheduler/invariants.h. */
bool engine_is_sound(const Engine *engine);
