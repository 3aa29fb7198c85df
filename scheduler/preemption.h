/*
 * Chooses which streams give up their pages when the pool has run out.
 *
 * Any stream may preempt those of another share, for as long as that share keeps half as many pages
 * again as its own will have. So the pool tends towards equal parts, and no two shares take the
 * same pages from each other again and again.
 *
 * A stream that is running, or is the walk's first, may also preempt all that come after it in the
 * walk. The first therefore always makes progress. Any other may preempt those after it that are of
 * its own share, or less urgent. If its share has nothing running, it may preempt all after it but
 * one of each share.
 */
#pragma once

#include "scheduler/queue.h"

/* One stream's need of pages, at its point in a walk. */
typedef struct {
    const Walk *walk;
    const Stream *stream; /* NULL for a Step sequence, which comes first. */
    size_t share_pages;   /* What its share will have, once the stream has all that it needs. */
    bool is_first;        /* No stream before it in the walk has pages. */
} PageClaim;

typedef struct {
    size_t pages; /* Of all the streams that may be preempted. */
    Stream *next; /* The one to preempt first, or NULL. */
} Victims;

/*
 * It takes time for each stream that has started. Borrowed pages count only for the first stream's
 * claim, since no other may preempt all the streams that use them.
 */
Victims preemption_find_victims(const PageClaim *claim);
