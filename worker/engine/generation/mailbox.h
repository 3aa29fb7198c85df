/*
 * Carries a generation's output from the engine's thread to a reader's.
 *
 * Posting never waits for the reader. The outputs that the reader has not yet taken are merged for
 * each prompt, and are charged to the MemoryTracker of the thread that made the mailbox. A reader
 * that is far behind gets that backlog in slices, each with the text of its own tokens.
 */
#pragma once

#include "worker/engine/generation/generation.h"
#include "worker/engine/generation/output_thread.h"

/*
 * The most tokens in one event, without logprobs and with them. 256 tokens with 20 top logprobs
 * each take 50 KB in protobuf.
 */
enum {
    TOKENS_PER_EVENT = 1024,
    LOGPROBS_PER_EVENT = 256,
};

typedef struct {
    Buffer scores;  /* An array of Sampled: see Output. */
    Buffer experts; /* The ids of RoutedExperts. Like the scores, they do not come in slices. */
    IdList tokens;
    Buffer sampled; /* A Sampled for each token, if the mailbox keeps logprobs. */
    Buffer text;
    Buffer values; /* The floats of a Readout: see Output. */
    Finish finish;
    Text stop; /* See Output. */
    size_t cached_tokens;
    Status status;
} OutputEvent;

typedef struct Mailbox Mailbox;

/* The output thread notifies `reader` some time after a post. One notice may cover many posts. */
Status mailbox_create(size_t prompt_count, bool keeps_logprobs, OutputThread *output_thread,
                      Recipient reader, Mailbox **mailbox);

/* Call this after the last post. It waits for a notification that is under way. Accepts NULL. */
void mailbox_destroy(Mailbox *mailbox);

/* The listener for a GenerationRequest. */
bool mailbox_post(void *mailbox, const Output *output);

/*
 * Takes a prompt's new output, or gives NULL if it has none. The event is valid until the next
 * call. Only one reader at a time may call this.
 */
Status mailbox_take(Mailbox *mailbox, size_t index, OutputEvent **event);

/* Tells the reader whether a take has left tokens behind, for which no notification will come. */
bool mailbox_has_backlog(const Mailbox *mailbox);

/* Lets the reader replace LOGPROBS_PER_EVENT. It has no effect without logprobs. */
void mailbox_limit_logprobs(Mailbox *mailbox, size_t tokens_per_event);
