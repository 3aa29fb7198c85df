/*
 * sequence_extend. It first shares what the cache has and counts what is needed. Only if that fits
 * does it change the sequence.
 */
#include <assert.h>
#include <string.h>

#include "common/sizes.h"
#include "scheduler/checkpoints.h"
#include "scheduler/page_keys.h"

/* What an extension will do. Every index and count is of the pages of one table. */
typedef struct {
    PagePool *pool;
    Sequence *sequence;
    const Extension *extension;

    size_t kept;       /* The sequence's own pages that stay. */
    bool ends_in_page; /* The last of those will be written to. */
    size_t length;     /* The tokens that will count as computed. */
    size_t end;
    size_t window_first;
    size_t window_end;

    /* The cached pages that follow the kept ones. They wait past the ends of their lists. */
    IdList found;
    IdList found_window;
    IdList found_checkpoint;
    size_t matched; /* The cached pages of the main table, with or without their companions. */

    NextRow row;
} Change;

static void share_cached(Change *change)
{
    PagePool *pool = change->pool;
    const Extension *extension = change->extension;
    IdList *pages = &change->sequence->pages;
    const Digest *previous = key_before(pool, &extension->scope, pages->items, change->kept);
    uint32_t *found = pages->items + pages->count;
    size_t count = 0;
    Digest key;

    while (change->kept + count < cacheable_pages(pool, extension) &&
           key_of_page(pool, change->sequence, extension, previous, change->kept + count, &key) &&
           prefix_cache_find(&pool->cache, &key, &found[count])) {
        page_share(pool, found[count]);
        previous = prefix_cache_key_of(&pool->cache, found[count++]);
    }
    change->found = (IdList){found, count};
    change->matched = count;
}

static const Digest *key_of_found(const Change *change, size_t index)
{
    return prefix_cache_key_of(&change->pool->cache, change->found.items[index - change->kept]);
}

/* Returns the first page that must come from the cache for the sequence to resume at page `end`. */
static size_t first_cached_in_window(const Change *change, size_t end)
{
    return larger(window_start(change->pool, end * change->pool->shape.page_tokens), change->kept);
}

/* Gives back the found pages after the last place whose window is whole, and shares that window. */
static void share_cached_window(Change *change, uint32_t *room)
{
    PagePool *pool = change->pool;
    size_t tables = pool->shape.sliding_tables;
    size_t end = change->kept + change->found.count;

    for (size_t index = end; index > first_cached_in_window(change, end); index--) {
        if (!companions_are_cached(pool, key_of_found(change, index - 1), tables)) {
            end = index - 1;
        }
    }
    pages_release_after(pool, &change->found, end - change->kept);

    change->found_window = (IdList){room};
    for (size_t index = first_cached_in_window(change, end); index < end; index++) {
        companions_share(pool, key_of_found(change, index), room + change->found_window.count,
                         tables);
        change->found_window.count += tables;
    }
}

/* Gives back the found pages after the last one that has a checkpoint, and shares that. */
static void share_cached_checkpoint(Change *change, uint32_t *room)
{
    PagePool *pool = change->pool;
    size_t size = pool->shape.state_pages;
    size_t end = change->kept + change->found.count;

    while (end > change->kept &&
           !companions_are_cached(pool, key_of_found(change, end - 1), size)) {
        end--;
    }
    pages_release_after(pool, &change->found, end - change->kept);

    if (end > change->kept) {
        companions_share(pool, key_of_found(change, end - 1), room, size);
        change->found_checkpoint = (IdList){room, size};
    }
}

/* Sets where the sequence resumes, and which pages it will have. */
static void find_bounds(Change *change)
{
    const PagePool *pool = change->pool;
    const Extension *extension = change->extension;
    size_t page_tokens = pool->shape.page_tokens;

    change->length = change->found.count > 0 ? (change->kept + change->found.count) * page_tokens
                                             : extension->position;
    change->ends_in_page = change->length % page_tokens != 0;
    change->kept += change->ends_in_page;

    size_t start = window_start(pool, change->length);
    size_t held = larger(window_first_held(pool, change->length),
                         window_first(pool, &change->sequence->window));
    change->window_first = start <= change->kept ? smaller(held, start) : start;
    change->window_end =
        extension->chunk > 0
            ? smaller(change->end, change->window_first + window_span(pool, extension->chunk))
            : change->end;
}

/* Returns a table's entry for the last kept page. The main table is number 0. */
static uint32_t *last_kept_page(const Change *change, size_t table)
{
    Sequence *sequence = change->sequence;

    return table == 0
               ? &sequence->pages.items[change->kept - 1]
               : &window_pages_at(change->pool, &sequence->window, change->kept - 1)[table - 1];
}

static size_t count_needed(const Change *change)
{
    const PagePool *pool = change->pool;
    size_t filled = change->kept + change->found.count;
    size_t needed = change->end - filled +
                    (change->window_end - filled) * pool->shape.sliding_tables +
                    states_needed(pool, &change->sequence->states, &change->row) +
                    change->extension->spare_pages;

    for (size_t table = 0; change->ends_in_page && table < page_pool_tables(pool); table++) {
        needed += pool->users[*last_kept_page(change, table)] > 1;
    }
    return needed;
}

/* Counts the pages that are available once the sequence has released those that it will not keep.
 */
static size_t count_available(const Change *change)
{
    const PagePool *pool = change->pool;
    const Sequence *sequence = change->sequence;

    return page_pool_available(pool) +
           pages_releasable_after(pool, &sequence->pages, change->kept) +
           window_releasable(pool, &sequence->window, change->window_first, change->kept) +
           states_releasable(pool, &sequence->states, &change->row);
}

/*
 * A rewind may stop inside a full page, whose end is about to be overwritten. Writing to a copy
 * leaves the original intact for the cache and for the sequences that share it.
 */
static void make_writable(PagePool *pool, uint32_t *page, bool has_room, Placement *placement)
{
    if (pool->users[*page] == 1 &&
        (!has_room || prefix_cache_key_of(&pool->cache, *page) == NULL)) {
        prefix_cache_forget(&pool->cache, *page);
        return;
    }

    PageCopy copy = {*page, page_take(pool)};
    placement->copies[placement->copy_count++] = copy;
    page_release(pool, *page, IDLE_RELEASED);
    *page = copy.target;
}

static void append_found(IdList *pages, const IdList *found)
{
    if (found->count > 0) {
        memmove(pages->items + pages->count, found->items, found->count * sizeof(uint32_t));
        pages->count += found->count;
    }
}

static void change_pages(const Change *change, bool has_room, Placement *placement)
{
    PagePool *pool = change->pool;
    IdList *pages = &change->sequence->pages;
    Window *window = &change->sequence->window;

    window_truncate(pool, window, change->kept);
    window_slide(pool, window, change->window_first);
    pages_release_after(pool, pages, change->kept);
    states_release_unused(pool, &change->sequence->states, &change->row);
    for (size_t table = 0; change->ends_in_page && table < page_pool_tables(pool); table++) {
        make_writable(pool, last_kept_page(change, table), has_room, placement);
    }

    append_found(pages, &change->found);
    append_found(&window->pages, &change->found_window);
    pages_take_until(pool, pages, change->end);
    window_grow(pool, window, change->window_end);
    if (has_states(pool)) {
        states_take(pool, &change->sequence->states, &change->row);
    }
}

static void change_tokens(const Change *change)
{
    const Extension *extension = change->extension;
    Sequence *sequence = change->sequence;

    if (extension->tokens != NULL) {
        memcpy(sequence->tokens.own.items + extension->position, extension->tokens,
               extension->count * sizeof(uint32_t));
        sequence->tokens.own.count = extension->position + extension->count;
    }
    sequence->scope = extension->scope;
    sequence->length = change->length;
}

static void change_marks(const Change *change)
{
    const Extension *extension = change->extension;
    Marks *marks = &change->sequence->marks;
    size_t page_tokens = change->pool->shape.page_tokens;

    marks_truncate(marks, extension->position);
    if (change->matched > 0) {
        marks->branch = (extension->position / page_tokens + change->matched) * page_tokens;
    }
    if (change->row.keeps_start) {
        marks->prompt_end = extension->position + extension->count;
        marks->answer_checkpoint = 0;
    } else if (extension->tokens == NULL) {
        marks->prompt_end = larger(marks->prompt_end, change->sequence->tokens.prompt_count);
    } else {
        marks->prompt_end = smaller(marks->prompt_end, extension->position);
    }
}

/* Makes room in the sequence's lists, shares what the cache has, and sets the rest of `change`. */
static Status prepare(Change *change)
{
    const PagePool *pool = change->pool;
    const Extension *extension = change->extension;
    Sequence *sequence = change->sequence;
    IdList *window = &sequence->window.pages;
    size_t token_count = extension->position + extension->count;
    size_t tables = pool->shape.sliding_tables;

    change->kept = extension->position / pool->shape.page_tokens;
    change->end = page_pool_pages_for(pool, token_count);
    size_t findable = cacheable_pages(pool, extension) - change->kept;
    size_t window_size = larger(window->count, change->end * tables);

    TRY(extension->tokens != NULL ? id_list_reserve(&sequence->tokens.own, token_count)
                                  : success());
    TRY(id_list_reserve(&sequence->pages, larger(change->end, sequence->pages.count + findable)));
    TRY(id_list_reserve(window, window_size + smaller(findable, window_span(pool, 0)) * tables));
    TRY(states_reserve(pool, &sequence->states));

    /* A short row of new tokens waits beside its state, so it must not skip past that state. */
    bool is_long = extension->count > pool->shape.waiting_tokens;
    if (is_long || extension->tokens == NULL) {
        share_cached(change);
    }
    if (tables > 0) {
        share_cached_window(change, window->items + window_size);
    }
    if (has_states(pool)) {
        share_cached_checkpoint(change, sequence->states.checkpoints[0].pages);
    }

    find_bounds(change);
    change->row = (NextRow){extension->position, is_long && extension->tokens != NULL,
                            &change->found_checkpoint, change->length};
    return success();
}

Status sequence_extend(Resources *resources, Sequence *sequence, const Extension *extension,
                       Placement *placement)
{
    PagePool *pool = &resources->pages;
    Change change = {pool, sequence, extension};
    size_t idle_changes = pool->cache.idle_changes;

    assert(sequence->lease == NULL && extension->output_count <= extension->count);
    assert(extension->tokens == NULL || sequence->tokens.prompt_count == 0);
    assert(sequence_can_resume(pool, sequence, extension->position));
    *placement = (Placement){0};
    TRY(prepare(&change));

    size_t needed = count_needed(&change);
    size_t available = count_available(&change);
    if (needed <= available) {
        change_pages(&change, needed < available, placement);
        change_tokens(&change);
        change_marks(&change);
        return success();
    }

    pages_release_after(pool, &change.found_checkpoint, 0);
    pages_release_after(pool, &change.found_window, 0);
    pages_release_after(pool, &change.found, 0);
    pool->cache.idle_changes = idle_changes; /* Every page is as it was. */
    *placement = (Placement){needed - available, change.matched};

    size_t tables = page_pool_tables(pool);
    return failure(STATUS_RESOURCE_EXHAUSTED,
                   "the KV pool is full: %zu more pages are needed, and %zu of %zu are free; "
                   "release sequences or raise --kv-tokens",
                   divide_up(needed, tables), available / tables, pool->total / tables);
}
