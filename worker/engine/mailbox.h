/*
 * Carries a generation's output from the engine's thread to a reader's.
 *
 * Posting never waits for the reader: what it has not yet taken is merged into one event for each
 * prompt. An answer is no longer than the context, so a slow reader costs bounded memory.
 */
#pragma once

#include "worker/engine/generation.h"

typedef struct {
    Buffer scores; /* Of Sampled: see Output. */
    IdList tokens;
    Buffer sampled; /* Of Sampled, one for each token, if the mailbox keeps them. */
    Buffer text;
    Finish finish;
    size_t cached_tokens;
    Status status;
} OutputEvent;

typedef struct Mailbox Mailbox;

/* `notify` runs on the engine's thread after each post, before the reader can see it. */
Status mailbox_create(size_t prompt_count, bool keeps_logprobs, void (*notify)(void *context),
                      void *context, Mailbox **mailbox);
void mailbox_destroy(Mailbox *mailbox);

/* The listener for a GenerationRequest. */
bool mailbox_post(void *mailbox, const Output *output);

/* Gives NULL if the prompt has no news. The event lasts until the next call. */
Status mailbox_take(Mailbox *mailbox, size_t index, const OutputEvent **event);
