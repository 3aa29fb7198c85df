/*
 * The thread that tells readers of their delta. Waking a reader takes a system call or more, which
 * would keep the engine's thread busy for longer than a GPU takes for a pass. So the engine's
 * thread only lists the readers that have deltas, and hands over the whole list once for each pass.
 */
#pragma once

#include <sys/queue.h>

#include "common/status.h"

/* A reader, as the output thread knows it. It starts with only the first two set. */
typedef struct Recipient {
    void (*notify)(void *context);
    void *context;

    bool is_listed;
    TAILQ_ENTRY(Recipient) link;
} Recipient;

typedef struct OutputThread OutputThread;

Status output_thread_start(OutputThread **output_thread);

/* Every recipient must have been forgotten. Accepts NULL. */
void output_thread_stop(OutputThread *output_thread);

/* Those that are listed are notified, once each, by the time of the next dispatch or soon after. */
void output_thread_list(OutputThread *output_thread, Recipient *recipient);
void output_thread_dispatch(OutputThread *output_thread);

/* Once this returns, the recipient's `notify` is not running and will not run. */
void output_thread_forget(OutputThread *output_thread, Recipient *recipient);
