#include "scheduler/window.h"

#include "common/sizes.h"

size_t window_start(const PagePool *pool, size_t position)
{
    size_t seen = pool->shape.sliding_tables > 0 ? pool->shape.window : SIZE_MAX;

    return (position + 1 - smaller(seen, position + 1)) / pool->shape.page_tokens;
}

size_t window_first_held(const PagePool *pool, size_t position)
{
    return larger(window_start(pool, position), 1) - 1;
}

/* One page is held behind the window, and another is lost where the window starts inside a page. */
size_t window_span(const PagePool *pool, size_t chunk)
{
    return page_pool_pages_for(pool, pool->shape.window + chunk) + 2;
}

size_t window_releasable(const PagePool *pool, const Window *window, size_t first, size_t end)
{
    size_t tables = pool->shape.sliding_tables;
    size_t front = smaller(larger(first * tables, window->released), window->pages.count);
    size_t back = larger(end * tables, front);
    IdList passed = {window->pages.items, front};

    return pages_releasable_after(pool, &passed, window->released) +
           pages_releasable_after(pool, &window->pages, back);
}

void window_slide(PagePool *pool, Window *window, size_t first)
{
    size_t entries = first * pool->shape.sliding_tables;

    while (window->released < smaller(entries, window->pages.count)) {
        page_release(pool, window->pages.items[window->released++], IDLE_PASSED);
    }
    if (window->pages.count < entries) {
        window->pages.count = window->released = entries;
    }
}

void window_truncate(PagePool *pool, Window *window, size_t end)
{
    size_t entries = end * pool->shape.sliding_tables;

    pages_release_after(pool, &window->pages, larger(entries, window->released));
    if (window->released > entries) {
        window->pages.count = window->released = entries;
    }
}

void window_grow(PagePool *pool, Window *window, size_t end)
{
    pages_take_until(pool, &window->pages, end * pool->shape.sliding_tables);
}

void window_prepend(PagePool *pool, Window *window, const Digest *key)
{
    window->released -= pool->shape.sliding_tables;
    companions_share(pool, key, window->pages.items + window->released, pool->shape.sliding_tables);
}
