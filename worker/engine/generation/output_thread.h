/*
 * The thread that tells readers of their news. Waking a reader takes a system call or more, which
 * would keep the engine's thread busy for longer than a GPU takes for a pass. So the engine's
 * thread only lists the readers that have news, and hands over the whole list once for each pass.
 */
#pragma once

#include <sys/queue.h>

#include "common/status.h"

/* A reader, as the courier knows it. It starts with only the first two set. */
typedef struct Recipient {
    void (*notify)(void *context);
    void *context;

    bool is_listed;
    TAILQ_ENTRY(Recipient) link;
} Recipient;

typedef struct Courier Courier;

Status courier_start(Courier **courier);

/* Every recipient must have been forgotten. Accepts NULL. */
void courier_stop(Courier *courier);

/* Those that are listed are notified, once each, by the time of the next dispatch or soon after. */
void courier_list(Courier *courier, Recipient *recipient);
void courier_dispatch(Courier *courier);

/* Once this returns, the recipient's `notify` is not running and will not run. */
void courier_forget(Courier *courier, Recipient *recipient);
