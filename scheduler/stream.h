/* A sequence that the worker's own batcher generates. */
#pragma once

#include "scheduler/sequence.h"

typedef enum {
    STREAM_OUTSIDE, /* Not in the batcher: before batcher_add, and after batcher_remove. */
    STREAM_WAITING, /* It is new, or was preempted. */
    STREAM_PREFILL, /* Its tokens are computed in chunks, out of the batch's budget. */
    STREAM_DECODE,  /* It gets one token in every batch that has a row for it. */
} StreamState;

/* Why a waiting stream did not fit, so that the next turn need not search the cache again. */
typedef struct {
    size_t pages;       /* How many must be available, besides spare ones. Zero: not known. */
    size_t cache_moves; /* It holds while the cache's count of them stays at this. */
    size_t found_pages; /* And while the cache still lacks the page after these. */
} Deficit;

/*
 * Invariants, for a stream in the batcher:
 *
 * - It has pages unless it is waiting.
 * - It has a token left to compute, and in decode exactly one.
 * - `next_output` is one of the tokens that are left.
 * - It has started if it has pages or holds its adapter.
 */
typedef struct Stream {
    Sequence sequence; /* Its tokens are the prompt and all that was generated. */
    Buffer *page_keys; /* See Extension. The stream's owner keeps them. */
    double arrival;    /* In seconds. */
    int32_t priority;  /* A lower one runs sooner. */
    bool is_paused;    /* Its owner is not ready for its next token. It keeps its row meanwhile. */

    /* This many tokens before the prompt's last one also give output, to be scored or pooled. */
    size_t early_outputs;
    bool pools_outputs; /* A chunk's outputs are combined, so they take one output of the batch. */

    StreamState state;
    size_t next_output;   /* The first position whose output is still to come. */
    size_t furthest;      /* The longest that the sequence has been. */
    size_t cached_tokens; /* Those that it never had to compute. */

    /* For queue.c. */
    Share *share;
    double place;    /* Its arrival, shifted by its priority. */
    uint64_t serial; /* Orders streams that have the same place. */
    uint64_t last_walk;
    bool has_started;
    size_t borrowed_pages; /* Its first pages, which others were using when it was admitted. */
    size_t counted_pages;  /* Its other pages, when the batcher last counted them. */
    TAILQ_ENTRY(Stream) link;
    TAILQ_ENTRY(Stream) share_link;
    TAILQ_ENTRY(Stream) started_link;
    TAILQ_ENTRY(Stream) decoding_link;

    /* For prefill.c, while a batch is made. */
    size_t chunk;
    bool has_next_key;
    Digest next_key; /* Of the page that it fills next. */
    STAILQ_ENTRY(Stream) prompt_link;

    size_t awaited_page; /* While it waits: the cache has had all of its pages before this one. */
    Deficit deficit;
    bool is_shut_out; /* Step sequences hold what it needs, and have since this time. */
    double shut_out_since;
    Status failure;
} Stream;

/* The next `count` tokens of a stream, whose pages are reserved; none if it has a failure. */
typedef struct {
    Stream *stream;
    size_t count;
    size_t output_count; /* The last so many of them give output. */
} Work;

static inline bool stream_is_running(const Stream *stream)
{
    return stream->state == STREAM_PREFILL || stream->state == STREAM_DECODE;
}
