/*
 * How the engine keeps track of a generation and its answers. An answer is in the batcher until it
 * ends, is paused while its next mask is being made, and is undelivered while it has a delta that
 * its listener has not heard. Only the files behind generation.h use this header.
 */
#pragma once

#include "worker/engine/generation/answer.h"
#include "worker/engine/state.h"

struct Generation {
    Engine *engine;
    GenerationRequest request;
    size_t unfinished; /* Prompts whose ending the listener has not heard. */
    bool was_declined;

    SharedPrompt *shared; /* One for each prompt that is not another choice. */
    size_t shared_count;
    Answer answers[];
};

void answer_set_paused(Engine *engine, Answer *answer, bool is_paused);
void answer_set_undelivered(Engine *engine, Answer *answer, bool is_undelivered);

/* Takes an answer out of the batcher. If a pass has a lease on it, that frees its pages later. */
void answer_dequeue(Engine *engine, Answer *answer, Finish finish);

/* Ends an answer with a failure. A token that is still undelivered goes out together with that. */
void answer_fail(Engine *engine, Answer *answer, Status status);
