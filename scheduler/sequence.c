#include "scheduler/sequence.h"

#include <assert.h>

#include "common/sizes.h"
#include "scheduler/page_keys.h"

size_t sequence_peak_pages(const PagePool *pool, size_t tokens, size_t chunk)
{
    size_t pages = page_pool_pages_for(pool, tokens);

    return pages + pool->shape.sliding_tables * smaller(pages, window_span(pool, chunk));
}

size_t sequence_longest(const PagePool *pool, size_t chunk)
{
    size_t windows = smaller(pool->total, pool->shape.sliding_tables * window_span(pool, chunk));

    return larger(pool->total / page_pool_tables(pool), pool->total - windows) *
           pool->shape.page_tokens;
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
        if (key_of_own_page(pool, sequence, index, &key)) {
            prefix_cache_add(&pool->cache, sequence->pages.items[index], &key);
            window_cache(pool, &sequence->window, index, &key);
        }
    }
}

void sequence_truncate(Resources *resources, Sequence *sequence, size_t length)
{
    PagePool *pool = &resources->pages;
    size_t end = page_pool_pages_for(pool, length);

    assert(sequence->lease == NULL);
    sequence->length = length;
    window_truncate(pool, &sequence->window, end);
    pages_release_after(pool, &sequence->pages, end);

    if (length == 0) {
        id_list_free(&sequence->window.pages);
        id_list_free(&sequence->pages);
    }
}

bool sequence_can_resume(const PagePool *pool, const Sequence *sequence, size_t position)
{
    return position == 0 || (position <= sequence->length &&
                             window_start(pool, position) >= window_first(pool, &sequence->window));
}

void sequence_go_back(Resources *resources, Sequence *sequence, size_t position)
{
    PagePool *pool = &resources->pages;
    Window *window = &sequence->window;
    const uint32_t *pages = sequence->pages.items;

    position = smaller(position, sequence->length);
    for (size_t index = smaller(page_pool_pages_for(pool, position), window_first(pool, window));
         index > window_start(pool, position); index--) {
        if (!window_is_cached(pool, prefix_cache_key_of(&pool->cache, pages[index - 1]))) {
            position = (index - 1) * pool->shape.page_tokens;
        }
    }

    sequence_truncate(resources, sequence, position);
    for (size_t index = window_first(pool, window); index > window_start(pool, position); index--) {
        window_prepend(pool, window, prefix_cache_key_of(&pool->cache, pages[index - 1]));
    }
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
