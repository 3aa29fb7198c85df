/* How Step sequences and Generate's streams make room for each other. */
#pragma once

#include "scheduler/sequence.h"
#include "worker/engine/engine.h"

/* Preempts the sequences of owners that have fallen silent, and says whether there were any. */
bool room_reclaim_from_silent(Engine *engine);

/*
 * These wrap sequence_extend and sequence_hold_adapter for a Step sequence. To make room they
 * preempt the sequences of silent owners. room_extend also preempts Generate's streams, but leaves
 * them half of the pool.
 */
Status room_extend(Engine *engine, Sequence *sequence, const Extension *extension,
                   Placement *placement);
Status room_hold_adapter(Engine *engine, Sequence *sequence, size_t credit);

/* Fails while a prompt waits for pages because Step sequences hold more than half of the pool. */
Status room_check_new_sequence(Engine *engine);

/* Makes an extension's copies. If that fails, the sequence is cut back to its last whole page. */
Status room_copy_pages(Engine *engine, Sequence *sequence, const Placement *placement);
