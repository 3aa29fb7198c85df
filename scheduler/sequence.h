/* A run of tokens, and the pages that hold their keys and values. */
#pragma once

#include "scheduler/adapter_registry.h"
#include "scheduler/pages.h"
#include "scheduler/tokens.h"

/* What sequences draw on. */
typedef struct {
    PagePool pages;
    AdapterRegistry adapters;
} Resources;

typedef struct Lease Lease;

/* What is fixed when a sequence starts, beside its adapter. Zeroed, it is the usual. */
typedef struct {
    size_t activation; /* The first position that the adapter applies to. It may never come. */
    Digest salt;       /* Only sequences with the same one share pages. */

    /* Other users share only the pages that lie wholly within the first `shared_tokens`. */
    Digest user; /* All zero: there is none, and no page is private. */
    size_t shared_tokens;
} Scope;

/*
 * Zeroed, it is empty and holds nothing. Invariants:
 *
 * - `length` is at most the number of tokens, and there are pages for that many.
 * - Each of its pages counts it as a user.
 * - While it has pages, it holds its adapter, which is resident.
 */
typedef struct {
    Tokens tokens;
    size_t length; /* How many of the tokens have been computed. */
    IdList pages;  /* They may reach past `length`, for tokens about to be computed. */

    AdapterVersion *adapter; /* Retained. */
    bool holds_adapter;
    Lease *lease; /* Set while a pass reads it. Only sequence_clear may change it then. */
    Scope scope;
} Sequence;

/*
 * A pass's claim on a sequence. If the sequence is cleared meanwhile, as for a cancelled request,
 * its pages and its adapter move here, and so last until the kernels have finished with them.
 */
struct Lease {
    Sequence *sequence; /* NULL once it has been cleared. */
    Sequence remains;
};

/*
 * Tokens to stand from `position` on, which is at most the sequence's length. A sequence that
 * borrows a prompt is never given new tokens this way.
 */
typedef struct {
    const AdapterVersion *adapter;
    size_t position;
    const uint32_t *tokens; /* NULL: they are the rest of those that the sequence has. */
    size_t count;
    size_t output_count; /* The last so many give output, so the cache cannot stand in for them. */
    size_t spare_pages;  /* So many must stay available. */
    Scope scope;         /* The sequence's own, unless `position` is 0. */

    /*
     * NULL, or the keys of the borrowed prompt's first pages, which are added to as they are
     * needed. Extensions from position 0 with the same prompt, adapter and scope may share it.
     */
    Buffer *page_keys;
} Extension;

typedef struct {
    size_t lacking_pages; /* Set if that is why it failed. */
    size_t found_pages;   /* How many the cache had then. */

    /* The caller must copy this page's keys and values before the next pass. */
    bool must_copy;
    uint32_t source;
    uint32_t copy;
} Placement;

/*
 * Gives the sequence these tokens and pages for them, none of which it will write while another
 * reads it. Its length moves past what the cache has. A failure changes nothing.
 */
Status sequence_extend(Resources *resources, Sequence *sequence, const Extension *extension,
                       Placement *placement);

/*
 * For an extension from position 0 that has `page_keys`: moves `index` past the pages that the
 * cache has, and gives the next one's key. False if the cache could not stand in for that page
 * anyway, or if it reaches past the prompt.
 */
bool sequence_find_uncached(const PagePool *pool, const Sequence *sequence,
                            const Extension *extension, size_t *index, Digest *key);

/* The key of the page that its next token goes in. False if its tokens do not fill that page. */
bool sequence_next_key(const PagePool *pool, const Sequence *sequence, Digest *key);

/* Gives it pages for so many tokens, unless that would leave fewer than `spare_pages`. */
bool sequence_reserve(Resources *resources, Sequence *sequence, size_t count, size_t spare_pages);

/* The next `count` tokens have been computed. The pages that they fill enter the cache. */
void sequence_advance(Resources *resources, Sequence *sequence, size_t count);

/* Gives up what was computed past `length`. The tokens stay. */
void sequence_truncate(Resources *resources, Sequence *sequence, size_t length);

/* Lets go of the previous adapter, and retains this one without holding it. Accepts NULL. */
void sequence_set_adapter(Resources *resources, Sequence *sequence, AdapterVersion *adapter);

/* See adapter_hold. A sequence holds its adapter from here until it gets another. */
Status sequence_hold_adapter(Resources *resources, Sequence *sequence, size_t credit);

/* Leaves it as if zeroed, so its owner may free it at once, also under a lease. */
void sequence_clear(Resources *resources, Sequence *sequence);

/* The lease must stay at its address until it ends. */
void lease_begin(Lease *lease, Sequence *sequence);

/* Gives the sequence, or NULL if it was cleared; what it held is then released. */
Sequence *lease_end(Resources *resources, Lease *lease);
