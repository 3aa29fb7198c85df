/*
 * The streams of one adapter, or of the base model. Rows, prompt tokens, pages and places in the
 * queue are divided by share.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

/* Zeroed, it has no streams. It is among its queue's shares exactly while it has some. */
typedef struct Share {
    TAILQ_HEAD(ShareStreams, Stream) streams; /* In the queue's order. */
    size_t count;
    size_t running_count;
    size_t pages; /* The sum of its streams' `counted_pages`. */

    double served_at; /* When its first stream last ended. */
    double place;     /* Orders the shares: see queue.h. */
    TAILQ_ENTRY(Share) link;

    /* For queue.c. The last two mean something only during that walk. */
    uint64_t last_walk;
    struct Stream *next;
    TAILQ_ENTRY(Share) round_link;

    /* For admission.c: the last walk in which one of its streams had to wait for pages. */
    uint64_t blocked_walk;

    /* For preemption.c, which counts anew in each search. */
    uint64_t last_search;
    size_t remaining_pages;

    /* For prefill.c, while a batch is made. */
    size_t wanted_tokens;
    size_t allowed_tokens;

    /* For rotation.c. The last two mean something only during that walk. */
    uint64_t rotated_walk;
    int32_t rotating_priority;
    size_t rotating_rows;
} Share;
