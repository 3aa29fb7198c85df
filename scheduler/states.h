/*
 * The states that a sequence has for its recurrent layers. A state sums up all tokens before its
 * position, and cannot be cut back. Like keys and values, it lies in pages of the pool.
 *
 * The tokens of a short row do not enter the state in their own pass. Their inputs wait beside it,
 * and the next pass confirms those that it builds on. So a rejected draft or a retry costs nothing:
 *
 *   row                   confirms   state at   waiting
 *   100 tokens at 0                       100         0
 *   1 + 3 drafted at 100         0        100         4     one of the three is accepted
 *   1 at 102                     2        102         1
 *   the same again               0        102         1
 *
 * A long row updates the state in place. If it may be retried, it writes a second state instead.
 *
 * A checkpoint is a copy of the state at a page's end. Its pages are companions of that page in the
 * prefix cache, and no sequence holds them for longer than a pass. checkpoints.h says where they
 * are taken.
 */
#pragma once

#include "common/capacity.h"
#include "scheduler/pages.h"

typedef struct {
    uint32_t *pages; /* This points into `States.room`. */
    bool is_held;

    /* The state at position 0 is all zeros, whatever the pages hold. */
    size_t position;
} State;

/* A zeroed struct holds nothing, and that is all that a model without recurrent layers has. */
typedef struct {
    IdList room;       /* The ids of all the pages below. */
    size_t page_count; /* The pages that are held. */

    State own;
    uint32_t *inputs; /* These pages are held whenever `own` is. */
    size_t waiting;   /* They have the inputs of this many tokens from `own.position` on. */

    State ahead;  /* The state at the end of a long row that may be retried. */
    State origin; /* The checkpoint that the next row starts from. */

    /* These describe the row from states_begin_row on. */
    bool is_in_pass;
    bool row_waits;
    State checkpoints[MAX_ROW_CHECKPOINTS];
} States;

/* What a pass does with a row's states. Its steps are the confirmed tokens and then its own. */
typedef struct {
    const uint32_t *source; /* NULL stands for zeros. */
    size_t confirmed;
    const uint32_t *inputs;
    bool stores_inputs;

    struct {
        size_t after; /* A number of steps. */
        const uint32_t *pages;
    } saves[1 + MAX_ROW_CHECKPOINTS];
    size_t save_count;
} RowStates;

static inline bool has_states(const PagePool *pool)
{
    return pool->shape.state_pages > 0;
}

/* Allocates the room for the ids. Call it before any function that takes or shares pages. */
Status states_reserve(const PagePool *pool, States *states);

/* Returns the last position, up to `position`, that a row can start from with what is held. */
size_t states_last_start(const States *states, size_t position);

/* The next row, as an extension describes it. */
typedef struct {
    size_t position;
    bool keeps_start;         /* The row is long, and may be retried. */
    const IdList *checkpoint; /* If this has pages, the row skips ahead and starts from them. */
    size_t checkpoint_position;
} NextRow;

/* These count the pages that states_take takes, and that states_release_unused makes available. */
size_t states_needed(const PagePool *pool, const States *states, const NextRow *row);
size_t states_releasable(const PagePool *pool, const States *states, const NextRow *row);

/* Releases what the row does not need, and takes over its checkpoint. */
void states_release_unused(PagePool *pool, States *states, const NextRow *row);

/* Takes the pages that the row writes. */
void states_take(PagePool *pool, States *states, const NextRow *row);

/* Makes the cached checkpoint under `key` the origin. */
void states_start_from(PagePool *pool, States *states, const Digest *key, size_t position);

/* Describes a row of `count` tokens at `position`, and counts its saves as done. */
RowStates states_begin_row(const PagePool *pool, States *states, size_t position, size_t count);

/* Makes the row also save a checkpoint, unless it has too many or the pool is full. */
void states_add_checkpoint(PagePool *pool, States *states, size_t steps, size_t position,
                           RowStates *row);

/* Gives a state's pages back, if it is held. */
void states_release(PagePool *pool, States *states, State *state, IdleKind kind);

/* Forgets all that lies past `length`. At 0, it also releases everything. */
void states_truncate(PagePool *pool, States *states, size_t length);
