/*
 * A share is the streams of one adapter, or of the base model. Rows, prompt tokens, pages and
 * places in the queue are divided fairly between the shares.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

/* A zeroed share has no streams. A share is in its queue's list exactly while it has some. */
typedef struct Share {
    TAILQ_HEAD(ShareStreams, Stream) streams; /* These are in the queue's order. */
    size_t count;
    size_t running_count;
    size_t pages; /* The sum of its streams' `counted_pages`. */

    double served_at; /* When its first stream last ended. */
    double sort_key;  /* Orders the shares: see queue.h. */
    TAILQ_ENTRY(Share) link;

    /* queue.c uses these. The last two are valid only during the iteration `last_iteration`. */
    uint64_t last_iteration;
    struct Stream *next;
    TAILQ_ENTRY(Share) round_link;

    /* admission.c records the last iteration in which the share's waiting streams were blocked. */
    uint64_t blocked_iteration;

    /* preemption.c uses these, and counts the pages anew in each search. */
    uint64_t last_search;
    size_t remaining_pages;

    /* prefill.c uses these while a batch is scheduled. */
    size_t wanted_tokens;
    size_t allowed_tokens;

    /* round_robin.c uses these. The last two are valid only during `round_robin_iteration`. */
    uint64_t round_robin_iteration;
    int32_t round_robin_priority;
    size_t round_robin_rows;
} Share;
