/* A stream is a sequence that the worker's own batcher schedules. */
#pragma once

#include "scheduler/sequence.h"

typedef enum {
    STREAM_OUTSIDE, /* Not in the batcher: before batcher_add, and after batcher_remove. */
    STREAM_WAITING, /* It is new, or was preempted. */
    STREAM_PREFILL, /* Its tokens are computed in chunks, out of the batch's budget. */
    STREAM_DECODE,  /* It gets one token in every batch that has a row for it. */
} StreamState;

/* Why a waiting stream did not fit, so that the next batch need not search the cache again. */
typedef struct {
    size_t pages;        /* The pages that it needs, besides spare ones; zero if unknown. */
    size_t idle_changes; /* `pages` is valid while the cache's `idle_changes` equals this, */
    size_t found_pages;  /* and while the cache lacks the page after this many. */
} Deficit;

/*
 * Invariants, for a stream in the batcher:
 *
 * - It has pages unless it is waiting.
 * - It has a token left to compute, and in decode exactly one.
 * - `next_output` is one of the tokens that are left.
 * - If it wants experts, no token from `next_routed` on has been computed.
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
    bool wants_experts;

    StreamState state;
    size_t next_output;   /* The first position whose output is still to come. */
    size_t next_routed;   /* The same for its experts, if it wants them. Its owner keeps this. */
    size_t peak_length;   /* The longest that the sequence has been. */
    size_t cached_tokens; /* The tokens that it got from the prefix cache. */

    /* queue.c keeps these. */
    Share *share;
    double sort_key; /* Its arrival, shifted by its priority. */
    uint64_t serial; /* Orders the streams that have the same sort key. */
    uint64_t last_iteration;
    bool has_started;
    size_t borrowed_pages; /* Its first pages, which others were using when it was admitted. */
    size_t counted_pages;  /* Its other pages, when the batcher last counted them. */
    TAILQ_ENTRY(Stream) link;
    TAILQ_ENTRY(Stream) share_link;
    TAILQ_ENTRY(Stream) started_link;
    TAILQ_ENTRY(Stream) decoding_link;

    /* prefill.c uses these while a batch is scheduled. */
    size_t chunk;
    bool has_next_key;
    Digest next_key; /* The key of the page that the stream fills next. */
    STAILQ_ENTRY(Stream) prompt_link;

    /* While the stream waits, its pages before this one have been found in the cache. */
    size_t awaited_page;
    Deficit deficit;
    bool is_starved; /* Step sequences have held what the stream needs since `starved_since`. */
    double starved_since;
    Status failure;
} Stream;

/*
 * One row of a batch: the next `count` tokens of a stream, whose pages are reserved. A `count` of
 * zero reports that the stream has failed.
 */
typedef struct {
    Stream *stream;
    size_t count;
    size_t output_count; /* This many of the last tokens give output. */
} Work;

/* The first position that must be computed, even if the prefix cache has it. */
static inline size_t stream_first_wanted(const Stream *stream)
{
    return stream->wants_experts && stream->next_routed < stream->next_output ? stream->next_routed
                                                                              : stream->next_output;
}

static inline bool stream_is_running(const Stream *stream)
{
    return stream->state == STREAM_PREFILL || stream->state == STREAM_DECODE;
}
