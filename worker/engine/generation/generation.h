/* Runs prompts to their end. The prompts of every generation share one running batch. */
#pragma once

#include "worker/engine/generation/prompt.h"

/* One prompt's delta. It lasts only while the listener runs. */
typedef struct {
    size_t index;

    /* If the prompt is scored: the next of its tokens, in `scored`. All come before the answer. */
    const Sampled *scores;
    size_t score_count;

    const Sampled *sampled; /* The answer's next token, an end token too; or NULL. */
    Text text;

    /* If the prompt's Readout asks for values, they all come with its ending, unless it failed. */
    const float *values;
    size_t value_count;

    Finish finish;
    Text stop; /* With `finish`: the prompt's stop string that ended the answer, or empty. */
    size_t cached_tokens;
    const Status *status;
} Output;

/* Called inside generation_deliver. It must not run the engine. False ends the generation. */
typedef bool (*Listener)(void *context, const Output *output);

typedef struct {
    const Prompt *prompts; /* They and what they point to must outlast the generation. */
    size_t prompt_count;
    double arrival; /* By system_seconds. */
    Listener listen;
    void *context;
} GenerationRequest;

typedef struct Generation Generation;

/*
 * An upper bound on the bytes that a generation of these prompts holds and no MemoryTracker sees,
 * less what grows with the answers. Any thread may ask.
 */
size_t generation_size(const Engine *engine, const Prompt *prompts, size_t count);

/* Checks the prompts. Any thread may call this. It ends with its caller: see cancellation.h. */
Status generation_create(Engine *engine, const GenerationRequest *request, Generation **generation);

/* Queues all the prompts, or none if an adapter is unknown or there is no room. */
Status generation_start(Generation *generation);

/* Of the version that a prompt has been started with. Any thread may ask. */
const Digest *generation_adapter_digest(const Generation *generation, size_t index);

/* Any thread may ask, once it could destroy the generation. */
AnswerUsage generation_usage(const Generation *generation, size_t index);

/* Ends what is unfinished, without another word to the listener. A pass may be in flight. */
void generation_cancel(Generation *generation);

/* Any thread may call this, unless the listener has yet to hear of an ending. Accepts NULL. */
void generation_destroy(Generation *generation);

/* Ends every queued prompt with this failure. A pass may be in flight. */
void generation_fail_all(Engine *engine, Status status);

/* Makes the engine's pass out of the next batch. False if no prompt can run now. */
bool generation_schedule(Engine *engine);

/* Gives each prompt of the collected pass its results. The listeners hear nothing yet. */
void generation_settle(Engine *engine);

/*
 * Tells the listeners what is new, and says whether anything was. It must come before the next pass
 * is collected, which overwrites the results.
 */
bool generation_deliver(Engine *engine);

/* All of these, for a caller who has the engine to itself. */
Status generation_run(Engine *engine, const GenerationRequest *request);
