/* One prompt's answer as it grows. */
#pragma once

#include "worker/engine/generation.h"
#include "worker/text/text_stream.h"

typedef struct {
    Stream stream; /* First, so that the batcher's pointer is also ours. */
    const Prompt *prompt;
    TextStream text; /* Without a vocabulary it stays empty. */
    Adjustments adjustments;

    Generation *generation;
    bool is_queued;
    double last_token_time;
} Answer;

/* The answer starts zeroed. Free it whether or not this succeeds. */
Status answer_start(Answer *answer, const Prompt *prompt, const Vocabulary *vocabulary);
void answer_free(Answer *answer);

/* For the pass that computes the next `count` tokens. */
PassRow answer_row(Answer *answer, size_t count);

/* Adds the chosen token, and fills in the output's token, text and finish. */
Status answer_accept(Answer *answer, const Engine *engine, const Sampled *sampled, Output *output);
