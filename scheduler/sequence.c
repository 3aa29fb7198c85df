#include "scheduler/sequence.h"

#include <assert.h>

#include "common/sizes.h"
#include "scheduler/checkpoints.h"
#include "scheduler/page_keys.h"

/* A stream holds its own state, its waiting inputs, and for one pass the checkpoint that it found.
 */
static size_t peak_state_pages(const PagePool *pool)
{
    return pool->shape.input_pages + (pool->cache.hash != NULL ? 2 : 1) * pool->shape.state_pages;
}

size_t sequence_peak_pages(const PagePool *pool, size_t tokens, size_t chunk)
{
    size_t pages = page_pool_pages_for(pool, tokens);

    return pages + pool->shape.sliding_tables * smaller(pages, window_span(pool, chunk)) +
           peak_state_pages(pool);
}

size_t sequence_longest(const PagePool *pool, size_t chunk)
{
    size_t room = pool->total - smaller(pool->total, peak_state_pages(pool));
    size_t windows = smaller(room, pool->shape.sliding_tables * window_span(pool, chunk));

    return larger(room / page_pool_tables(pool), room - windows) * pool->shape.page_tokens;
}

bool sequence_reserve(Resources *resources, Sequence *sequence, size_t count, size_t spare_rows)
{
    PagePool *pool = &resources->pages;
    size_t wanted = page_pool_pages_for(pool, count);

    assert(sequence->lease == NULL);
    if (wanted <= sequence->pages.count) {
        return true;
    }

    window_slide(pool, &sequence->window, window_first_held(pool, sequence->length));
    if ((wanted - sequence->pages.count + spare_rows) * page_pool_tables(pool) >
            page_pool_available(pool) ||
        failed(id_list_reserve(&sequence->pages, wanted)) ||
        failed(id_list_reserve(&sequence->window.pages, wanted * pool->shape.sliding_tables))) {
        return false;
    }

    pages_take_until(pool, &sequence->pages, wanted);
    window_grow(pool, &sequence->window, wanted);
    return true;
}

void sequence_advance(Resources *resources, Sequence *sequence, size_t count)
{
    PagePool *pool = &resources->pages;
    size_t index = sequence->length / pool->shape.page_tokens;
    Digest key;

    for (sequence->length += count; index < sequence->length / pool->shape.page_tokens; index++) {
        if (!key_of_own_page(pool, sequence, index, &key)) {
            continue;
        }
        prefix_cache_add(&pool->cache, sequence->pages.items[index], &key);
        if (pool->shape.sliding_tables > 0) {
            companions_cache(pool, &key, window_pages_at(pool, &sequence->window, index),
                             pool->shape.sliding_tables);
        }
    }

    sequence->states.waiting += sequence->states.row_waits ? count : 0;
    if (sequence->states.is_in_pass) {
        checkpoints_settle(pool, sequence);
    }
}

void sequence_truncate(Resources *resources, Sequence *sequence, size_t length)
{
    PagePool *pool = &resources->pages;
    size_t end = page_pool_pages_for(pool, length);

    assert(sequence->lease == NULL);
    sequence->length = length;
    marks_truncate(&sequence->marks, length);
    states_truncate(pool, &sequence->states, length);
    window_truncate(pool, &sequence->window, end);
    pages_release_after(pool, &sequence->pages, end);

    if (length == 0) {
        id_list_free(&sequence->window.pages);
        id_list_free(&sequence->pages);
    }
}

bool sequence_can_resume(const PagePool *pool, const Sequence *sequence, size_t position)
{
    if (position == 0 || position > sequence->length) {
        return position == 0;
    }
    return has_states(pool) ? states_last_start(&sequence->states, position) == position
                            : window_start(pool, position) >= window_first(pool, &sequence->window);
}

static void go_back_to_window(Resources *resources, Sequence *sequence, size_t position)
{
    PagePool *pool = &resources->pages;
    Window *window = &sequence->window;
    const uint32_t *pages = sequence->pages.items;

    for (size_t index = smaller(page_pool_pages_for(pool, position), window_first(pool, window));
         index > window_start(pool, position); index--) {
        if (!companions_are_cached(pool, prefix_cache_key_of(&pool->cache, pages[index - 1]),
                                   pool->shape.sliding_tables)) {
            position = (index - 1) * pool->shape.page_tokens;
        }
    }

    sequence_truncate(resources, sequence, position);
    for (size_t index = window_first(pool, window); index > window_start(pool, position); index--) {
        window_prepend(pool, window, prefix_cache_key_of(&pool->cache, pages[index - 1]));
    }
}

static void go_back_to_state(Resources *resources, Sequence *sequence, size_t position)
{
    PagePool *pool = &resources->pages;
    size_t held = states_last_start(&sequence->states, position);

    for (size_t boundary = position - position % pool->shape.page_tokens; boundary > held;
         boundary -= pool->shape.page_tokens) {
        const Digest *key = checkpoint_key(pool, sequence, boundary);

        if (companions_are_cached(pool, key, pool->shape.state_pages)) {
            sequence_truncate(resources, sequence, boundary);
            states_start_from(pool, &sequence->states, key, boundary);
            return;
        }
    }
    sequence_truncate(resources, sequence, held);
}

void sequence_go_back(Resources *resources, Sequence *sequence, size_t position)
{
    position = smaller(position, sequence->length);
    (has_states(&resources->pages) ? go_back_to_state : go_back_to_window)(resources, sequence,
                                                                           position);
}

void sequence_set_adapter(Resources *resources, Sequence *sequence, AdapterVersion *adapter)
{
    AdapterVersion *previous = sequence->adapter;

    sequence->adapter = adapter_retain(adapter);
    if (sequence->holds_adapter) {
        adapter_drop_hold(&resources->adapters.memory, previous);
        sequence->holds_adapter = false;
    }
    adapter_release(&resources->adapters, previous);
}

Status sequence_hold_adapter(Resources *resources, Sequence *sequence, size_t credit)
{
    if (sequence->adapter != NULL && !sequence->holds_adapter) {
        TRY(adapter_hold(&resources->adapters.memory, sequence->adapter, credit));
        sequence->holds_adapter = true;
    }
    return success();
}

void sequence_clear(Resources *resources, Sequence *sequence)
{
    Lease *lease = sequence->lease;

    if (lease != NULL) {
        sequence->lease = NULL;
        *lease = (Lease){.remains = *sequence};
        *sequence = (Sequence){0};
        return;
    }

    sequence_truncate(resources, sequence, 0);
    sequence_set_adapter(resources, sequence, NULL);
    id_list_free(&sequence->tokens.own);
    *sequence = (Sequence){0};
}

void lease_begin(Lease *lease, Sequence *sequence)
{
    assert(sequence->lease == NULL);
    *lease = (Lease){sequence};
    sequence->lease = lease;
}

Sequence *lease_end(Resources *resources, Lease *lease)
{
    if (lease->sequence != NULL) {
        lease->sequence->lease = NULL;
    } else {
        sequence_clear(resources, &lease->remains);
    }
    return lease->sequence;
}
