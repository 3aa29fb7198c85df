/*
 * Shares the rows round-robin when there are more decoding streams than rows.
 *
 * The queue's order decides how many rows each share gets, but would always give them to the same
 * streams. This module gives them to the share's streams that have waited longest. So with 128
 * streams and 64 rows, each stream runs in every second pass. A share that got no row at all
 * competes with the others for one. No stream gives its row to a less urgent one of its own share.
 */
#pragma once

#include "scheduler/queue.h"

/* Reassigns the decode rows among the `count` entries of `work`. Failed streams keep theirs. */
void round_robin_assign_rows(const QueueIterator *iterator, Resources *resources, Work *work,
                             size_t count);
