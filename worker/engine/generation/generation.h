/* Runs prompts to their end. The prompts of every generation share one running batch. */
#pragma once

#include "worker/engine/generation/prompt.h"

/* What one prompt has newly produced. It is valid only while the listener runs. */
typedef struct {
    size_t index;

    /* If the prompt is scored, these have its next tokens in `scored`. They precede the answer. */
    const Sampled *scores;
    size_t score_count;

    /* If the prompt asks, the experts of the tokens that have been computed since the last output.
     */
    RoutedExperts experts;

    const Sampled *sampled; /* The answer's next token, which may be an end token, or NULL. */
    Text text;

    /* If the prompt's Readout asks for values, they all come with its ending, unless it failed. */
    const float *values;
    size_t value_count;

    Finish finish;
    Text stop; /* The stop string that ended the answer, if one did. */
    size_t cached_tokens;
    const Status *status;
} Output;

/*
 * generation_deliver calls a listener, which must not run the engine. It returns false to cancel.
 */
typedef bool (*Listener)(void *context, const Output *output);

typedef struct {
    const Prompt *prompts; /* The prompts and what they point to must outlast the generation. */
    size_t prompt_count;
    double arrival; /* The time from system_seconds at which the request came. */
    Listener listen;
    void *context;
} GenerationRequest;

typedef struct Generation Generation;

/*
 * An upper bound on the bytes that a generation of these prompts holds and no MemoryTracker sees,
 * not counting the generated tokens. Any thread may call this.
 */
size_t generation_size(const Engine *engine, const Prompt *prompts, size_t count);

/* Checks the prompts, on any thread. It stops if the request is cancelled: see cancellation.h. */
Status generation_create(Engine *engine, const GenerationRequest *request, Generation **generation);

/* Queues all the prompts, or none if an adapter is unknown or there is no room. */
Status generation_start(Generation *generation);

/* Returns the digest of the adapter that a prompt was started with. Any thread may call this. */
const Digest *generation_adapter_digest(const Generation *generation, size_t index);

/* Any thread may call this, from the time when it could call generation_destroy. */
AnswerUsage generation_usage(const Generation *generation, size_t index);

/* Ends the unfinished prompts, and does not call the listener again. A pass may be in flight. */
void generation_cancel(Generation *generation);

/* Any thread may call this, unless a started prompt's ending is still undelivered. Accepts NULL. */
void generation_destroy(Generation *generation);

/* Ends every queued prompt with this failure. A pass may be in flight. */
void generation_fail_all(Engine *engine, Status status);

/* Builds the engine's pass from the next batch. Returns false if no prompt can run now. */
bool generation_schedule(Engine *engine);

/* Gives each prompt of the collected pass its results, but does not call the listeners yet. */
void generation_settle(Engine *engine);

/*
 * Calls the listeners with the new results, and returns whether there were any. Call it before the
 * next pass is collected, which overwrites the results.
 */
bool generation_deliver(Engine *engine);

/* Runs a generation from creation to its end, for a caller that has the engine to itself. */
Status generation_run(Engine *engine, const GenerationRequest *request);
