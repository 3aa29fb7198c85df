/* One request's generation, as the thread that serves the request sees it. */
#pragma once

#include "worker/engine/loop.h"
#include "worker/engine/mailbox.h"
#include "worker/model/prompts.h"

/* Zeroed, it can be closed. The caller fills in the prompts, and then calls the functions in order.
 */
typedef struct {
    Prompts prompts;
    size_t unfinished;

    /* A prompt's adapter may have to be read again before its turn, and that can fail. */
    bool may_need_reload;

    Loop *loop;
    Mailbox *mailbox;
    Generation *generation;
    size_t next;
} Exchange;

/* `wake` is called from the engine's thread when there is news, until the exchange is closed. */
Status exchange_open(Exchange *exchange, const Model *model, bool keeps_logprobs,
                     void (*wake)(void *context), void *context);

Status exchange_start(Exchange *exchange, Loop *loop);

/* After each wake, call it until it gives NULL. An event lasts until the next call. */
Status exchange_take(Exchange *exchange, size_t *index, const OutputEvent **event);

/* Cancels what is unfinished. */
void exchange_close(Exchange *exchange);
