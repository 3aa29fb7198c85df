/*
 * One allocation of device memory, shared out in blocks of any size without calling the driver.
 *
 * A block fits whenever enough bytes are free. If those lie in several gaps, the blocks between
 * the gaps are moved together first, at a time when no pass reads them.
 */
#pragma once

#include <sys/queue.h>

#include "kernels/backend.h"

typedef struct Arena Arena;

/* Its owner sets `size` and `on_move`, and keeps it at one address while it is in the arena. */
typedef struct ArenaBlock {
    char *data;  /* device; NULL while it has no place. It changes only between passes. */
    size_t size; /* A multiple of DEVICE_ALIGNMENT. */

    /* Mends the pointers inside a block that has moved. It may be called again if it fails. */
    Status (*on_move)(struct ArenaBlock *block);
    TAILQ_ENTRY(ArenaBlock) link;
} ArenaBlock;

/* Beside its capacity, an arena takes at most this much, to move blocks through. */
#define MOST_ARENA_SPARE ((size_t)32 << 20)

Status arena_create(Backend *backend, size_t capacity, Arena **arena);

/* Every block must have been given back. Accepts NULL. */
void arena_destroy(Arena *arena);

/*
 * Gives the block a place, unless too few bytes are free. It may wait for a pass to end. One
 * thread at a time may call this, and fills its block before the next call, which may move it.
 */
Status arena_take(Arena *arena, ArenaBlock *block);

/* Any thread may call this. Accepts a block without a place. */
void arena_give_back(Arena *arena, ArenaBlock *block);

/*
 * No block moves between these two. The first waits while blocks are being moved. The second fails
 * if a move was ever left half done: the pass's results then mean nothing.
 */
void arena_begin_pass(Arena *arena);
Status arena_end_pass(Arena *arena);

/* The bytes that have been moved to close gaps. Any thread may ask, and does not wait. */
size_t arena_moved_bytes(const Arena *arena);
