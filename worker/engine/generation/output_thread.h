/*
 * The thread that tells readers that they have new output. Waking a reader takes a system call or
 * more, and waking many would take the engine's thread longer than a GPU takes for a pass. So the
 * engine's thread only lists those readers, and hands over the whole list once for each pass.
 */
#pragma once

#include <sys/queue.h>

#include "common/status.h"

/* A reader to be notified. The caller sets `notify` and `context`, and zeroes the rest. */
typedef struct Recipient {
    void (*notify)(void *context);
    void *context;

    bool is_listed;
    TAILQ_ENTRY(Recipient) link;
} Recipient;

typedef struct OutputThread OutputThread;

Status output_thread_start(OutputThread **output_thread);

/* output_thread_forget must have been called for every recipient. Accepts NULL. */
void output_thread_stop(OutputThread *output_thread);

/* A listed recipient is notified once, at the latest soon after the next output_thread_dispatch. */
void output_thread_list(OutputThread *output_thread, Recipient *recipient);
void output_thread_dispatch(OutputThread *output_thread);

/* Once this returns, the recipient's `notify` is not running and will not run. */
void output_thread_forget(OutputThread *output_thread, Recipient *recipient);
