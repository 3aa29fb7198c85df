/* Decodes an answer as it grows, and holds back text that may be the start of a stop string. */
#pragma once

#include "worker/text/output/reply_syntax.h"

enum {
    MAX_STOP_STRINGS = 64,
    MAX_STOP_SIZE = 1024,
};

typedef struct {
    TextDecoder decoder;
    const Text *stops; /* The caller owns the stop strings. */
    size_t stop_count;
    bool includes_stop; /* The text ends after the stop string that it meets, not before. */
    bool ignores_stops; /* While this is set, stop strings do not end the text. */

    /* If this is not NULL, stop strings apply only after the reasoning. */
    const Reasoning *reasoning;
    const Channels *channels; /* If this is not NULL, they skip all headers and reasoning. */

    ReasoningStage stage;

    /*
     * `text` holds what has not been released yet. A special token that the decoder skips is
     * spelled out in it if a stop string contains that token. `is_hidden` has a flag for each byte
     * of `text`, which keeps such spellings from being released.
     */
    Buffer text;
    Buffer is_hidden;
    size_t ignored_size; /* A stop string that ends within this much of `text` was ignored. */

    Buffer released;
    bool stopped;  /* A stop string was met. Nothing more may be pushed. */
    Text met_stop; /* The stop string that was met, or an empty text. */
} TextStream;

Status text_stream_check_stops(const Text *stops, size_t count);

/*
 * Makes the stream spell out the syntax's markers, and look for stop strings only after the
 * reasoning. If a stop string contains a reasoning marker, they all apply to the reasoning too.
 */
void text_stream_follow(TextStream *stream, const ReplySyntax *syntax);

/* Adds a token, unless `token` is NULL. With `is_last`, nothing is held back. */
Status text_stream_push(TextStream *stream, const uint32_t *token, bool is_last);

/* Returns the text that the last push released, which is valid until the next push. */
Text text_stream_released(const TextStream *stream);

void text_stream_free(TextStream *stream);
