/* The streams of one adapter, or of the base model. Rows and prompt tokens are divided by share. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

/* Zeroed, it has no streams. It is among its queue's shares exactly while it has some. */
typedef struct Share {
    TAILQ_HEAD(ShareStreams, Stream) streams; /* In the queue's order. */
    size_t running_count;
    TAILQ_ENTRY(Share) link;

    /* For queue.c. The last two mean something only during that walk. */
    uint64_t last_walk;
    struct Stream *next;
    TAILQ_ENTRY(Share) round_link;

    /* For prefill.c, while a batch is made. */
    size_t wanted_tokens;
    size_t allowed_tokens;
} Share;
