/*
 * Takes checkpoints of a sequence's state where later sequences are likely to branch off, each at
 * the last page boundary before that place:
 *
 * - the end of the system prompt and tools, which other conversations share;
 * - a page before the prompt's end, since the next turn may render the answer's opening
 * differently;
 * - the answer's end. That is not known in advance, so each boundary's replaces the one before;
 * - where the sequence left the cached pages, if it found no checkpoint there;
 * - every CHECKPOINT_INTERVAL tokens of a prompt.
 */
#pragma once

#include "scheduler/sequence.h"

/* Returns the key of the checkpoint at a page boundary, or NULL if it can have none. */
const Digest *checkpoint_key(const PagePool *pool, const Sequence *sequence, size_t position);

/* Hands the checkpoints of a row that has been computed to the prefix cache. */
void checkpoints_settle(PagePool *pool, Sequence *sequence);

/* Forgets the marks that lie past `length`, since other tokens may follow it now. */
void marks_truncate(Marks *marks, size_t length);
