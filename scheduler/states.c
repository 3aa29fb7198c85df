#include "scheduler/states.h"

#include <string.h>

#include "common/sizes.h"

Status states_reserve(const PagePool *pool, States *states)
{
    size_t size = pool->shape.state_pages;

    if (!has_states(pool) || states->room.items != NULL) {
        return success();
    }
    TRY(id_list_reserve(&states->room, (3 + MAX_ROW_CHECKPOINTS) * size + pool->shape.input_pages));

    uint32_t *room = states->room.items;
    states->own.pages = room;
    states->ahead.pages = room + size;
    states->origin.pages = room + 2 * size;
    for (size_t index = 0; index < MAX_ROW_CHECKPOINTS; index++) {
        states->checkpoints[index].pages = room + (3 + index) * size;
    }
    states->inputs = room + (3 + MAX_ROW_CHECKPOINTS) * size;
    return success();
}

static size_t position_up_to(const State *state, size_t limit)
{
    return state->position <= limit ? state->position : 0;
}

size_t states_last_start(const States *states, size_t position)
{
    size_t own = states->own.position <= position
                     ? smaller(position, states->own.position + states->waiting)
                     : 0;

    return larger(own, larger(position_up_to(&states->ahead, position),
                              position_up_to(&states->origin, position)));
}

static void count_held(PagePool *pool, States *states, size_t count)
{
    states->page_count += count;
    pool->state_pages += count;
}

static void take_pages(PagePool *pool, States *states, uint32_t *pages, size_t count)
{
    pages_take_until(pool, &(IdList){pages}, count);
    count_held(pool, states, count);
}

static void release_pages(PagePool *pool, States *states, const uint32_t *pages, size_t count,
                          IdleKind kind)
{
    for (size_t index = 0; index < count; index++) {
        page_release(pool, pages[index], kind);
    }
    states->page_count -= count;
    pool->state_pages -= count;
}

static void take_state(PagePool *pool, States *states, State *state)
{
    take_pages(pool, states, state->pages, pool->shape.state_pages);
    state->is_held = true;
}

void states_release(PagePool *pool, States *states, State *state, IdleKind kind)
{
    if (state->is_held) {
        release_pages(pool, states, state->pages, pool->shape.state_pages, kind);
    }
    *state = (State){state->pages};
}

static bool keeps_origin(const States *states, const NextRow *row)
{
    return row->checkpoint->count == 0 && states->origin.position == row->position;
}

size_t states_needed(const PagePool *pool, const States *states, const NextRow *row)
{
    size_t size = pool->shape.state_pages;

    return (states->own.is_held ? 0 : size + pool->shape.input_pages) +
           (row->keeps_start && !states->ahead.is_held ? size : 0);
}

size_t states_releasable(const PagePool *pool, const States *states, const NextRow *row)
{
    size_t size = pool->shape.state_pages;
    IdList origin = {states->origin.pages, states->origin.is_held ? size : 0};

    return (states->ahead.is_held && !row->keeps_start ? size : 0) +
           (keeps_origin(states, row) ? 0 : pages_releasable_after(pool, &origin, 0));
}

/* Cuts `own` and its waiting inputs back, or else resets them. */
static void cut_own(States *states, size_t length)
{
    if (states->own.position > length) {
        states->own.position = states->waiting = 0;
    }
    states->waiting = smaller(states->waiting, length - states->own.position);
}

void states_release_unused(PagePool *pool, States *states, const NextRow *row)
{
    if (row->position > 0 && states->ahead.position == row->position) {
        State old = states->own;

        states->own = states->ahead;
        states->ahead = old;
        states->waiting = 0;
    }
    cut_own(states, row->position);
    states->ahead.position = 0;
    states->row_waits = false;

    if (!row->keeps_start) {
        states_release(pool, states, &states->ahead, IDLE_RELEASED);
    }
    if (!keeps_origin(states, row)) {
        states_release(pool, states, &states->origin, IDLE_RELEASED);
    }
    if (row->checkpoint->count > 0) {
        memcpy(states->origin.pages, row->checkpoint->items,
               row->checkpoint->count * sizeof(uint32_t));
        states->origin = (State){states->origin.pages, true, row->checkpoint_position};
        count_held(pool, states, row->checkpoint->count);
    }
}

void states_take(PagePool *pool, States *states, const NextRow *row)
{
    if (!states->own.is_held) {
        take_state(pool, states, &states->own);
        take_pages(pool, states, states->inputs, pool->shape.input_pages);
    }
    if (row->keeps_start && !states->ahead.is_held) {
        take_state(pool, states, &states->ahead);
    }
}

void states_start_from(PagePool *pool, States *states, const Digest *key, size_t position)
{
    states_release(pool, states, &states->origin, IDLE_RELEASED);
    companions_share(pool, key, states->origin.pages, pool->shape.state_pages);
    states->origin = (State){states->origin.pages, true, position};
    count_held(pool, states, pool->shape.state_pages);
}

static void add_save(RowStates *row, size_t steps, State *state, size_t position)
{
    row->saves[row->save_count].after = steps;
    row->saves[row->save_count++].pages = state->pages;
    state->position = position;
}

RowStates states_begin_row(const PagePool *pool, States *states, size_t position, size_t count)
{
    const State *source = states->origin.is_held ? &states->origin : &states->own;
    RowStates row = {
        .source = source->position > 0 ? source->pages : NULL,
        .confirmed = position - source->position,
        .inputs = states->inputs,
        .stores_inputs = !states->ahead.is_held && count <= pool->shape.waiting_tokens,
    };

    if (!row.stores_inputs) {
        State *target = states->ahead.is_held ? &states->ahead : &states->own;

        add_save(&row, row.confirmed + count, target, position + count);
    } else if (source != &states->own || row.confirmed > 0) {
        add_save(&row, row.confirmed, &states->own, position);
    }

    states->waiting = states->ahead.is_held ? states->waiting : 0;
    states->row_waits = row.stores_inputs;
    states->is_in_pass = true;
    return row;
}

void states_add_checkpoint(PagePool *pool, States *states, size_t steps, size_t position,
                           RowStates *row)
{
    for (State *state = states->checkpoints; state < states->checkpoints + MAX_ROW_CHECKPOINTS;
         state++) {
        if (!state->is_held && page_pool_available(pool) >= pool->shape.state_pages) {
            take_state(pool, states, state);
            add_save(row, steps, state, position);
            return;
        }
    }
}

void states_truncate(PagePool *pool, States *states, size_t length)
{
    /* A row that was never settled has failed, so what it was to write may be anything. */
    if (states->is_in_pass) {
        states->own.position = states->waiting = states->ahead.position = 0;
        states->is_in_pass = false;
    }
    for (size_t index = 0; index < MAX_ROW_CHECKPOINTS; index++) {
        states_release(pool, states, &states->checkpoints[index], IDLE_RELEASED);
    }

    cut_own(states, length);
    if (states->ahead.position > length || length == 0) {
        states_release(pool, states, &states->ahead, IDLE_RELEASED);
    }
    if (states->origin.position > length) {
        states_release(pool, states, &states->origin, IDLE_RELEASED);
    }

    if (length == 0) {
        release_pages(pool, states, states->inputs,
                      states->own.is_held ? pool->shape.input_pages : 0, IDLE_RELEASED);
        states_release(pool, states, &states->own, IDLE_RELEASED);
        id_list_free(&states->room);
        *states = (States){0};
    }
}
