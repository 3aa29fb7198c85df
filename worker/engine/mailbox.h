/*
 * Carries a generation's output from the engine's thread to a reader's.
 *
 * Posting never waits for the reader: what it has not yet taken is merged into one event for each
 * prompt. An answer is no longer than the context, so a slow reader costs bounded memory.
 */
#pragma once

#include "worker/engine/courier.h"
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

/* The courier notifies `reader` some time after each post, once for any number of them. */
Status mailbox_create(size_t prompt_count, bool keeps_logprobs, Courier *courier, Recipient reader,
                      Mailbox **mailbox);

/* Nothing may post any more. It waits for a notification that is under way. Accepts NULL. */
void mailbox_destroy(Mailbox *mailbox);

/* The listener for a GenerationRequest. */
bool mailbox_post(void *mailbox, const Output *output);

/* For one reader at a time. Gives NULL if the prompt has no news. The event lasts until the next
 * call. */
Status mailbox_take(Mailbox *mailbox, size_t index, OutputEvent **event);
