/* One request's generation, as the thread that serves the request sees it. */
#pragma once

#include "worker/engine/generation/mailbox.h"
#include "worker/engine/loop.h"
#include "worker/model/prompts.h"
#include "worker/serving/catalogue/fingerprint.h"
#include "worker/serving/record.h"
#include "worker/text/output/reply.h"

/* Zeroed, it can be closed. */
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

/* How a transport takes part. */
typedef struct {
    /* Fills in the prompts. It is called again if one of their adapters is replaced meanwhile. */
    Status (*read_prompts)(void *request, Prompts *prompts);
    void *request;
    RequestRecord *record; /* It gets the answers' usage when the exchange is closed. */

    /*
     * Called when there is delta, until the exchange is closed. That is on the output thread's
     * thread, which all requests share, so it must not block. It may come before exchange_start
     * returns.
     */
    void (*wake)(void *waiter);
    void *waiter;
} Caller;

/*
 * Does what catalogue_find does, for a `read_prompts`. An adapter that is loaded now belongs to the
 * worker and has a budget of its own, so the request is not charged for it.
 */
Status exchange_find_format(const Serving *serving, const char *adapter, TextFormat **format);

/* Close it whether or not this succeeds. */
Status exchange_start(Exchange *exchange, const Serving *serving, const Caller *caller);

/* After each wake, call it until it gives NULL. An event lasts until the next call. */
Status exchange_take(Exchange *exchange, size_t *index, const OutputEvent **event);

/* NULL unless the prompt is parsed. Then this has the answer's text, in its events' place. */
static inline Reply *exchange_reply(const Exchange *exchange, size_t index)
{
    return prompt_is_parsed(&exchange->prompts.items[index]) ? &exchange->replies[index] : NULL;
}

Fingerprint exchange_fingerprint(const Exchange *exchange, size_t index);

/* Cancels what is unfinished. */
void exchange_close(Exchange *exchange);
