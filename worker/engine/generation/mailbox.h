/*
 * Carries a generation's output from the engine's thread to a reader's.
 *
 * Posting never waits for the reader: what it has not yet taken is merged for each prompt, and is
 * charged to the MemoryTracker of the thread that made the mailbox. A reader that is far behind
 * gets that backlog in slices, each with its own tokens' text.
 */
#pragma once

#include "worker/engine/generation/generation.h"
#include "worker/engine/generation/output_thread.h"

/* The most tokens of one event. With 20 of the likeliest each, the second are 50 KB in protobuf. */
enum {
    TOKENS_PER_EVENT = 1024,
    LOGPROBS_PER_EVENT = 256,
};

typedef struct {
    Buffer scores; /* Of Sampled: see Output. */
    IdList tokens;
    Buffer sampled; /* Of Sampled, one for each token, if the mailbox keeps them. */
    Buffer text;
    Buffer values; /* The floats of a Readout: see Output. */
    Finish finish;
    Text stop; /* See Output. */
    size_t cached_tokens;
    Status status;
} OutputEvent;

typedef struct Mailbox Mailbox;

/* The output thread notifies `reader` some time after each post, once for any number of them. */
Status mailbox_create(size_t prompt_count, bool keeps_logprobs, OutputThread *output_thread,
                      Recipient reader, Mailbox **mailbox);

/* Nothing may post any more. It waits for a notification that is under way. Accepts NULL. */
void mailbox_destroy(Mailbox *mailbox);

/* The listener for a GenerationRequest. */
bool mailbox_post(void *mailbox, const Output *output);

/* For one reader at a time. Gives NULL if the prompt has no delta. The event lasts until the next
 * call. */
Status mailbox_take(Mailbox *mailbox, size_t index, OutputEvent **event);

/* For the reader. Whether a take has left tokens behind, for which no notification will come. */
bool mailbox_has_backlog(const Mailbox *mailbox);

/* For the reader. It replaces LOGPROBS_PER_EVENT, and has no effect without logprobs. */
void mailbox_limit_logprobs(Mailbox *mailbox, size_t tokens_per_event);
