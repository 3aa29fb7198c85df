/*
 * Chooses which streams give up their KV pages when the pool has run out. "Later" means later in
 * the iterator's order (queue.h).
 *
 * - Any stream may preempt the streams of another share, while that share keeps 1.5 times the pages
 *   that the stream's own share will have. So the pool tends towards equal parts, and two shares do
 *   not take the same pages from each other again and again. An earlier stream that is more urgent
 *   is never preempted.
 * - A stream that is running, or that no stream with pages comes before, may preempt every later
 *   stream. So the first stream always makes progress.
 * - A waiting stream may preempt later streams that are of its own share or less urgent. If its
 *   share has nothing running, it may preempt any later stream whose share then still has pages.
 */
#pragma once

#include "scheduler/queue.h"

/* One stream's request for pages, at the point where the iterator has reached that stream. */
typedef struct {
    const QueueIterator *iterator;
    const Stream *stream; /* NULL for a Step sequence, which comes before every stream. */
    size_t share_pages;   /* The pages that its share will have if the request is met. */
    bool is_first;        /* No earlier stream has pages. */
} PageRequest;

typedef struct {
    size_t pages; /* The pages of all the streams that may be preempted. */
    Stream *next; /* The stream to preempt first, or NULL. */
} Victims;

/*
 * Finds the streams that the request may preempt, in time linear in the started streams. Borrowed
 * pages count only if `is_first` is set, since no other request may preempt all of their users.
 */
Victims preemption_find_victims(const PageRequest *request);
