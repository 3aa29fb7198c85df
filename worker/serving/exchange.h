/* One request's generation, as the thread that serves the request sees it. */
#pragma once

#include "worker/engine/generation/mailbox.h"
#include "worker/engine/loop.h"
#include "worker/model/prompts.h"
#include "worker/serving/catalogue/fingerprint.h"
#include "worker/serving/record.h"
#include "worker/text/output/reply.h"

/* The prompts of one request while they run. It is safe to close a zeroed Exchange. */
typedef struct {
    Prompts prompts;
    size_t unfinished;

    /* A prompt's adapter may have to be read again before its turn, and that can fail. */
    bool may_need_reload;

    const Serving *serving;
    RequestRecord *record; /* NULL until the prompts are queued. */
    Mailbox *mailbox;
    Generation *generation;
    size_t next;
    Reply *replies;               /* One for each prompt, if any is parsed. */
    AdapterReference *references; /* One for each prompt, if any demands a version. */
} Exchange;

/* The callbacks by which a transport gives its prompts and hears of their answers. */
typedef struct {
    /* Fills in the prompts. It is called again if one of their adapters is replaced meanwhile. */
    Status (*read_prompts)(void *request, Prompts *prompts);
    void *request;
    RequestRecord *record; /* It gets the answers' usage when the exchange is closed. */

    /*
     * `wake` is called whenever there is a delta, until the exchange is closed. It runs on the
     * output thread, which all requests share, so it must not block. It may be called before
     * exchange_start returns.
     */
    void (*wake)(void *waiter);
    void *waiter;
} Caller;

/*
 * Does what catalogue_find does, for a `read_prompts`. An adapter that is loaded now belongs to the
 * worker and has a budget of its own, so the request is not charged for it.
 */
Status exchange_find_format(const Serving *serving, const char *adapter, TextFormat **format);

/* Reads the prompts and queues them. Close the exchange whether or not this succeeds. */
Status exchange_start(Exchange *exchange, const Serving *serving, const Caller *caller);

/*
 * Takes the next event, which lasts until the next call. After each wake, call this until it gives
 * NULL.
 */
Status exchange_take(Exchange *exchange, size_t *index, const OutputEvent **event);

/*
 * Returns the reply of a prompt whose answer is parsed, or else NULL. Read such an answer's text
 * from its reply, and not from its events.
 */
static inline Reply *exchange_reply(const Exchange *exchange, size_t index)
{
    return prompt_is_parsed(&exchange->prompts.items[index]) ? &exchange->replies[index] : NULL;
}

Fingerprint exchange_fingerprint(const Exchange *exchange, size_t index);

/* Frees the exchange, and cancels its unfinished answers. */
void exchange_close(Exchange *exchange);
