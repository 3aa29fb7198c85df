/* Runs prompts to their end. The prompts of every generation share one running batch. */
#pragma once

#include "loader/vocabulary.h"
#include "worker/engine/prompt.h"

/* One prompt's news. It lasts only while the listener runs. */
typedef struct {
    size_t index;
    const Sampled *sampled; /* NULL with FINISH_ERROR. An end token is reported too. */
    Text text;
    Finish finish;
    size_t cached_tokens;
    const Status *status;
} Output;

/* Called inside generation_advance. It must not run the engine. False ends the generation. */
typedef bool (*Listener)(void *context, const Output *output);

typedef struct {
    const Prompt *prompts; /* They and what they point to must outlast the generation. */
    size_t prompt_count;
    const Vocabulary *vocabulary; /* NULL: tokens only. */
    double arrival;               /* By system_seconds. */
    Listener listen;
    void *context;
} GenerationRequest;

typedef struct Generation Generation;

/* Checks the prompts and copies them. Any thread may call this. */
Status generation_create(Engine *engine, const GenerationRequest *request, Generation **generation);

/* Queues all the prompts, or none if an adapter is unknown or there is no room. */
Status generation_start(Generation *generation);

/* Ends what is unfinished, without a word to the listener. */
void generation_cancel(Generation *generation);

/* Any thread may call this, unless a prompt is queued. Accepts NULL. */
void generation_destroy(Generation *generation);

/* Ends every queued prompt with this failure. */
void generation_fail_all(Engine *engine, Status status);

/* Runs the engine's next batch. False if there was none that could run. */
bool generation_advance(Engine *engine);

/* All of these, for a caller who has the engine to itself. */
Status generation_run(Engine *engine, const GenerationRequest *request);
