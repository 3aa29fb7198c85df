/* How Step sequences and Generate's streams make room for each other. */
#pragma once

#include "scheduler/sequence.h"
#include "worker/engine/engine.h"

/* Preempts the sequences of owners that have fallen silent, and says whether there were any. */
bool room_reclaim_from_silent(Engine *engine);

/*
 * Both are for a Step sequence, and wrap the sequence's function of that name. Silent owners give
 * way, and for pages so do Generate's streams, down to their half of the pool.
 */
Status room_extend(Engine *engine, Sequence *sequence, const Extension *extension,
                   Placement *placement);
Status room_hold_adapter(Engine *engine, Sequence *sequence, size_t credit);

/* Fails while Step sequences keep a prompt from that half of the pool. */
Status room_check_new_sequence(Engine *engine);
