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

/*
 * A block's owner sets `size` and `on_move`, and must not move this struct while the block is in
 * the arena.
 */
typedef struct ArenaBlock {
    /* The device address, or NULL if the block has no place. It changes only between passes. */
    char *data;

    size_t size; /* A multiple of DEVICE_ALIGNMENT. */

    /* Updates the pointers inside a block that has moved. It may be called again if it fails. */
    Status (*on_move)(struct ArenaBlock *block);
    TAILQ_ENTRY(ArenaBlock) link;
} ArenaBlock;

/* An arena allocates at most this much beyond its capacity, as a buffer for moving blocks. */
#define MOST_ARENA_SPARE ((size_t)32 << 20)

Status arena_create(Backend *backend, size_t capacity, Arena **arena);

/* Every block must have been given back. Accepts NULL. */
void arena_destroy(Arena *arena);

/*
 * Gives the block a place, or leaves its `data` NULL if too few bytes are free. It may wait for a
 * pass to end. Only one thread at a time may call this, and it must fill its block before the next
 * call, which may move that block.
 */
Status arena_take(Arena *arena, ArenaBlock *block);

/* Any thread may call this. Accepts a block without a place. */
void arena_give_back(Arena *arena, ArenaBlock *block);

/*
 * No block moves between these two calls. arena_begin_pass() waits while blocks are being moved.
 * arena_end_pass() fails if a move was ever left half done, since the pass's results are then
 * wrong.
 */
void arena_begin_pass(Arena *arena);
Status arena_end_pass(Arena *arena);

/*
 * Counts the bytes that have been moved to close gaps. Any thread may call this, and it never
 * waits.
 */
size_t arena_moved_bytes(const Arena *arena);
