#include "worker/weights/arena.h"

#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "common/sizes.h"

enum {
    CAPACITY_PER_SPARE = 16
};

struct Arena {
    Backend *backend;
    DeviceMemory memory; /* The room for blocks, followed by the spare buffer. */
    size_t capacity;
    size_t spare_size;
    atomic_size_t moved_bytes;

    pthread_mutex_t mutex; /* Guards the fields below, and is held while blocks move. */
    pthread_cond_t changed;
    TAILQ_HEAD(BlockList, ArenaBlock) blocks; /* Sorted by address, with `end` as the last. */
    ArenaBlock end;                           /* Empty, so that every gap has a block after it. */
    size_t used;
    bool is_in_pass;
    bool is_move_waiting;
    Status damage;
};

/*
 * A run of blocks. Moving all of them but `last` joins the gaps from before `first` up to `last`.
 */
typedef struct {
    ArenaBlock *first;
    ArenaBlock *last;
    size_t free_bytes;
    size_t moved_bytes;
} Window;

Status arena_create(Backend *backend, size_t capacity, Arena **created)
{
    size_t rounded = round_up(capacity, DEVICE_ALIGNMENT);
    size_t spare_size = smaller(divide_up(rounded, CAPACITY_PER_SPARE), MOST_ARENA_SPARE);
    Arena *arena = malloc(sizeof *arena);
    if (arena == NULL) {
        return out_of_memory("an arena");
    }

    *arena = (Arena){
        .backend = backend,
        .capacity = rounded,
        .spare_size = round_up(spare_size, DEVICE_ALIGNMENT),
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    Status status = backend->allocate(backend, rounded + arena->spare_size, &arena->memory);
    if (failed(status)) {
        free(arena);
        return status;
    }

    arena->end.data = (char *)arena->memory.data + rounded;
    TAILQ_INIT(&arena->blocks);
    TAILQ_INSERT_HEAD(&arena->blocks, &arena->end, link);
    *created = arena;
    return success();
}

void arena_destroy(Arena *arena)
{
    if (arena != NULL) {
        assert(arena->used == 0);
        arena->backend->release(arena->backend, &arena->memory);
        pthread_cond_destroy(&arena->changed);
        free(arena);
    }
}

static size_t gap_before(const Arena *arena, const ArenaBlock *block)
{
    const ArenaBlock *previous = TAILQ_PREV(block, BlockList, link);
    const char *start = previous != NULL ? previous->data + previous->size : arena->memory.data;

    return (size_t)(block->data - start);
}

/*
 * Between windows that move equally much, the tighter fit wins, which leaves the large gaps whole.
 */
static bool is_cheaper(const Window *window, const Window *other)
{
    return window->moved_bytes != other->moved_bytes ? window->moved_bytes < other->moved_bytes
                                                     : window->free_bytes < other->free_bytes;
}

/*
 * Finds the window with `size` free bytes that moves the least. The arena must have that many free.
 */
static Window cheapest_window(Arena *arena, size_t size)
{
    Window window = {TAILQ_FIRST(&arena->blocks)};
    Window best = {window.first, &arena->end, SIZE_MAX, SIZE_MAX};

    TAILQ_FOREACH (window.last, &arena->blocks, link) {
        window.free_bytes += gap_before(arena, window.last);

        while (window.first != window.last &&
               window.free_bytes - gap_before(arena, window.first) >= size) {
            window.free_bytes -= gap_before(arena, window.first);
            window.moved_bytes -= window.first->size;
            window.first = TAILQ_NEXT(window.first, link);
        }
        if (window.free_bytes >= size && is_cheaper(&window, &best)) {
            best = window;
        }
        window.moved_bytes += window.last->size;
    }
    return best;
}

/* A move that has begun cannot be undone, so each of its steps gets a second try. */
static Status copy(Backend *backend, void *target, const void *source, size_t size)
{
    Status status = backend->copy(backend, target, source, size);

    return failed(status) ? backend->copy(backend, target, source, size) : status;
}

/*
 * A copy's source and target must not overlap, so a block moves in pieces no longer than the
 * distance. A short distance would need too many pieces (328,125 to move 84 MB by 256 bytes), so
 * such a move goes through the spare buffer.
 */
static Status move_down(Arena *arena, ArenaBlock *block, size_t distance)
{
    char *spare = arena->end.data;
    size_t piece = larger(distance, arena->spare_size);

    for (size_t offset = 0; offset < block->size; offset += piece) {
        size_t size = smaller(piece, block->size - offset);
        const char *source = block->data + offset;

        if (size > distance) {
            TRY(copy(arena->backend, spare, source, size));
            source = spare;
        }
        TRY(copy(arena->backend, block->data + offset - distance, source, size));
    }

    block->data -= distance;
    atomic_fetch_add(&arena->moved_bytes, block->size);

    Status status = block->on_move(block);
    return failed(status) ? block->on_move(block) : status;
}

static Status close_gaps(Arena *arena, const Window *window)
{
    for (ArenaBlock *block = window->first; block != window->last;
         block = TAILQ_NEXT(block, link)) {
        Status status = move_down(arena, block, gap_before(arena, block));

        if (failed(status)) {
            arena->damage = failure(STATUS_UNAVAILABLE,
                                    "the adapters' memory is damaged, and the worker needs a new "
                                    "process: %.900s",
                                    status.message);
            return arena->damage;
        }
    }
    return success();
}

/*
 * Waits for the current pass and holds back the next, since a busy engine would otherwise never
 * leave time for a move.
 */
static void wait_for_pass(Arena *arena)
{
    arena->is_move_waiting = true;
    while (arena->is_in_pass) {
        pthread_cond_wait(&arena->changed, &arena->mutex);
    }
    arena->is_move_waiting = false;
    pthread_cond_broadcast(&arena->changed);
}

static Status take(Arena *arena, ArenaBlock *block)
{
    TRY(arena->damage);
    if (block->size > arena->capacity - arena->used) {
        return success();
    }

    Window window = cheapest_window(arena, block->size);
    if (window.first != window.last) {
        wait_for_pass(arena);
        window = cheapest_window(arena, block->size); /* Blocks may have left meanwhile. */
        TRY(close_gaps(arena, &window));
    }

    block->data = window.last->data - gap_before(arena, window.last);
    TAILQ_INSERT_BEFORE(window.last, block, link);
    arena->used += block->size;
    return success();
}

Status arena_take(Arena *arena, ArenaBlock *block)
{
    assert(block->data == NULL && block->size > 0 && block->size % DEVICE_ALIGNMENT == 0);

    pthread_mutex_lock(&arena->mutex);
    Status status = take(arena, block);
    pthread_mutex_unlock(&arena->mutex);
    return status;
}

void arena_give_back(Arena *arena, ArenaBlock *block)
{
    pthread_mutex_lock(&arena->mutex);
    if (block->data != NULL) {
        TAILQ_REMOVE(&arena->blocks, block, link);
        arena->used -= block->size;
        block->data = NULL;
    }
    pthread_mutex_unlock(&arena->mutex);
}

void arena_begin_pass(Arena *arena)
{
    pthread_mutex_lock(&arena->mutex);
    while (arena->is_move_waiting) {
        pthread_cond_wait(&arena->changed, &arena->mutex);
    }
    arena->is_in_pass = true;
    pthread_mutex_unlock(&arena->mutex);
}

Status arena_end_pass(Arena *arena)
{
    pthread_mutex_lock(&arena->mutex);
    Status status = failed(arena->damage) ? arena->damage : success();

    arena->is_in_pass = false;
    pthread_cond_broadcast(&arena->changed);
    pthread_mutex_unlock(&arena->mutex);
    return status;
}

size_t arena_moved_bytes(const Arena *arena)
{
    return atomic_load(&arena->moved_bytes);
}
