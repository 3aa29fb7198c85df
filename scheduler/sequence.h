/* A run of tokens, and the pages that hold their keys and values. */
#pragma once

#include "scheduler/adapter_registry.h"
#include "scheduler/states.h"
#include "scheduler/tokens.h"
#include "scheduler/window.h"

/* The memory that all sequences share. */
typedef struct {
    PagePool pages;
    AdapterRegistry adapters;
} Resources;

typedef struct Lease Lease;

/*
 * The settings that are fixed when a sequence starts, besides its adapter. Zeroed, the adapter
 * applies from the first token, and all pages may be shared.
 */
typedef struct {
    /* The first position that the adapter applies to. It may lie past the end. */
    size_t activation;
    Digest salt; /* Only sequences with the same salt share pages. */

    /* Other users share only the pages that lie wholly within the first `shared_tokens`. */
    Digest user; /* If this is all zero there is no user, and no page is private. */
    size_t shared_tokens;
} Scope;

/* The positions by which checkpoints.h chooses where to save a sequence's state. */
typedef struct {
    size_t prompt_end; /* For a Step sequence, the end of its last long row. */
    size_t branch;     /* The end of the cached pages that it last found. */
    size_t considered; /* No checkpoint is wanted up to here any more. */
    size_t answer_checkpoint;
} Marks;

/*
 * A zeroed sequence is empty and holds nothing. Invariants:
 *
 * - `length` is at most the number of tokens, and there are pages for `length` tokens.
 * - The window ends between `length` and the end of `pages`.
 * - Each of the sequence's pages counts it as a user.
 * - While the sequence has pages, it holds its adapter, which is resident.
 */
typedef struct {
    Tokens tokens;
    size_t length; /* How many of the tokens have been computed. */
    IdList pages;  /* The main table. It may reach past `length`, for tokens to be computed. */
    Window window;

    AdapterVersion *adapter; /* The sequence retains its adapter. NULL is the base model. */
    bool holds_adapter;
    Lease *lease; /* Set while a pass reads the sequence. Only sequence_clear may change it then. */
    Scope scope;

    States states;
    Marks marks;
} Sequence;

/*
 * A lease keeps a sequence's memory alive during a pass. If the sequence is cleared meanwhile, as
 * for a cancelled request, its pages and its adapter move to `remains`, and so last until the
 * kernels have finished with them.
 */
struct Lease {
    Sequence *sequence; /* NULL once the sequence has been cleared. */
    Sequence remains;
};

/*
 * An extension replaces a sequence's tokens from `position` on, where the sequence must be able to
 * resume. A sequence that borrows a prompt is never given new tokens this way.
 */
typedef struct {
    const AdapterVersion *adapter;
    size_t position;
    const uint32_t *tokens; /* If NULL, the sequence already has the tokens. */
    size_t count;

    /* This many of the last tokens give output, so they are computed even if they are cached. */
    size_t output_count;
    size_t spare_pages; /* This many pages must stay available afterwards. */
    Scope scope;        /* This must be the sequence's scope, unless `position` is 0. */

    /* Unless this is 0, no more tokens are computed before the sequence is extended again. */
    size_t chunk;

    /*
     * An optional memo of the keys of the borrowed prompt's first pages, which grows as keys are
     * computed. Extensions from position 0 with the same prompt, adapter and scope may share it.
     */
    Buffer *page_keys;
} Extension;

typedef struct {
    uint32_t source;
    uint32_t target;
} PageCopy;

typedef struct {
    size_t lacking_pages; /* If the pool was full, how many more pages were needed. */
    size_t found_pages;   /* If the pool was full, how many pages were found in the cache. */

    /* The caller must copy these pages, in this order, before the next pass. */
    PageCopy copies[MAX_PAGE_TABLES];
    size_t copy_count;
} Placement;

static inline size_t sequence_page_count(const Sequence *sequence)
{
    return sequence->pages.count + sequence->window.pages.count - sequence->window.released +
           sequence->states.page_count;
}

/* Returns the most pages that a sequence of `tokens` holds, if it is extended with this `chunk`. */
size_t sequence_peak_pages(const PagePool *pool, size_t tokens, size_t chunk);

/* Returns the most tokens for which that many pages fit the empty pool. */
size_t sequence_longest(const PagePool *pool, size_t chunk);

/*
 * Gives the sequence the extension's tokens and pages for them. Pages that are in the prefix cache
 * are shared, as far as a place whose window or checkpoint is cached too, and the sequence's length
 * moves past them. A page that it will write is never shared. A failure changes nothing.
 */
Status sequence_extend(Resources *resources, Sequence *sequence, const Extension *extension,
                       Placement *placement);

/*
 * Advances `index` past the pages that the cache has, and sets `key` to the key of the first page
 * that it lacks. Returns false if that page gives output or reaches past the prompt. The extension
 * must start at position 0 and have `page_keys`.
 */
bool sequence_find_uncached(const PagePool *pool, const Sequence *sequence,
                            const Extension *extension, size_t *index, Digest *key);

/*
 * Computes the key of the page that holds the next token to compute. Returns false if the
 * sequence's tokens do not fill that page, or if the page can have no key.
 */
bool sequence_next_key(const PagePool *pool, const Sequence *sequence, Digest *key);

/*
 * Gives a sequence that is in decode pages for `count` tokens, unless `spare_rows` other rows could
 * then not take their next pages.
 */
bool sequence_reserve(Resources *resources, Sequence *sequence, size_t count, size_t spare_rows);

/*
 * With recurrent layers, call this for each row of a pass. Its last `draft_count` tokens are
 * guesses. After the pass, the sequence must be advanced, or else truncated.
 */
RowStates sequence_begin_row(Resources *resources, Sequence *sequence, size_t count,
                             size_t draft_count);

/* Records that `count` more tokens have been computed, and caches the pages that they fill. */
void sequence_advance(Resources *resources, Sequence *sequence, size_t count);

/* Releases the pages past `length` tokens. The tokens stay, and can be computed again. */
void sequence_truncate(Resources *resources, Sequence *sequence, size_t length);

/* Whether the sequence holds all that a token at `position` reads. */
bool sequence_can_resume(const PagePool *pool, const Sequence *sequence, size_t position);

/*
 * Truncates the sequence to the last place, up to `position`, whose window or state it holds or
 * finds in the cache. It can then resume there.
 */
void sequence_go_back(Resources *resources, Sequence *sequence, size_t position);

/* Releases the previous adapter, and retains this one without holding it. Accepts NULL. */
void sequence_set_adapter(Resources *resources, Sequence *sequence, AdapterVersion *adapter);

/* Calls adapter_hold, once. The hold lasts until sequence_set_adapter or sequence_clear. */
Status sequence_hold_adapter(Resources *resources, Sequence *sequence, size_t credit);

/* Releases all that the sequence has, or hands it to its lease. The struct may then be freed. */
void sequence_clear(Resources *resources, Sequence *sequence);

/* The lease must stay at its address until it ends. */
void lease_begin(Lease *lease, Sequence *sequence);

/* Returns the sequence. If it was cleared meanwhile, releases what it held and returns NULL. */
Sequence *lease_end(Resources *resources, Lease *lease);
