/*
 * The pages that a sequence has for its sliding layers, which see only their last few keys.
 *
 * Such layers have page tables of their own, which take pages from the same pool as the main table.
 * Gemma 3 1B has 4 layers of full attention and 22 that slide over 512 tokens. So a page holds 4
 * layers, and there are 6 sliding tables. A sequence of 32,000 tokens has 2,000 pages in its main
 * table and about 33 in each other one, where keeping everything would take 14,000.
 *
 * In the prefix cache, the sliding tables' pages are companions of the main table's: see pages.h.
 */
#pragma once

#include "scheduler/pages.h"

/*
 * `pages` has an entry for each sliding table for page 0, then for page 1, and so on. Without
 * sliding tables it is always empty.
 */
typedef struct {
    IdList pages;
    size_t released; /* This many entries at the start have been released, and mean nothing. */
} Window;

/* Returns the index of the first page that the window has. */
static inline size_t window_first(const PagePool *pool, const Window *window)
{
    return pool->shape.sliding_tables > 0 ? window->released / pool->shape.sliding_tables : 0;
}

/* Returns the index of the first page that a sliding layer's token at `position` reads. */
size_t window_start(const PagePool *pool, size_t position);

/* A sequence holds one more page than it reads, so that a short rewind needs no replay. */
size_t window_first_held(const PagePool *pool, size_t position);

/* Returns the most pages of one sliding table that a pass over `chunk` tokens makes a row hold. */
size_t window_span(const PagePool *pool, size_t chunk);

/* Returns the pages of all sliding tables for one index. There must be such tables. */
static inline uint32_t *window_pages_at(const PagePool *pool, const Window *window, size_t index)
{
    return window->pages.items + index * pool->shape.sliding_tables;
}

/* Counts the pages that would become available if the window kept only [first, end). */
size_t window_releasable(const PagePool *pool, const Window *window, size_t first, size_t end);

/* Releases the pages before index `first`. If the window ends before that, it is moved there. */
void window_slide(PagePool *pool, Window *window, size_t first);

/* Releases the pages from index `end` on. If the window starts after that, it is moved there. */
void window_truncate(PagePool *pool, Window *window, size_t end);

/* Takes pages up to index `end`. They must be available, and the list must have room for them. */
void window_grow(PagePool *pool, Window *window, size_t end);

/* Shares the companions of `key`, which must be cached, as the pages just before the first. */
void window_prepend(PagePool *pool, Window *window, const Digest *key);
