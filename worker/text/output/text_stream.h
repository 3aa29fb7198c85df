/* An answer's text as it grows. What may be the start of a stop string is held back. */
#pragma once

#include "worker/text/output/reply_syntax.h"

enum {
    MAX_STOP_STRINGS = 64,
    MAX_STOP_SIZE = 1024,
};

typedef struct {
    TextDecoder decoder;
    const Text *stops; /* The caller's. */
    size_t stop_count;
    bool includes_stop; /* The text ends after the stop string that it meets, not before. */
    bool ignores_stops; /* While this is set, the text goes on past any that it completes. */
    const Reasoning *reasoning; /* If this is not NULL, stop strings apply only after it. */
    ReasoningStage stage;

    /*
     * What is not released yet. A special token that the decoder skips is spelled out here if a
     * stop string contains it, and `is_hidden`, which has a byte for each of these, marks it.
     */
    Buffer text;
    Buffer is_hidden;
    size_t ignored_size; /* A stop string that ends within this much of `text` was ignored. */

    Buffer released;
    bool stopped;  /* A stop string was met. Nothing more may be pushed. */
    Text met_stop; /* That one of `stops`, or empty. */
} TextStream;

Status text_stream_check_stops(const Text *stops, size_t count);

/*
 * Has the stream spell out the syntax's markers, and look for its stop strings only in the answer.
 * If one of them has a marker of reasoning, they are meant for that too, and apply everywhere.
 */
void text_stream_follow(TextStream *stream, const ReplySyntax *syntax);

/* `token` is NULL to add none. After `is_last`, nothing is held back. */
Status text_stream_push(TextStream *stream, const uint32_t *token, bool is_last);

/* The text that the last push released. It lasts until the next. */
Text text_stream_released(const TextStream *stream);

void text_stream_free(TextStream *stream);
