/*
 * Ends the process at most the drain's timeout plus 2 s after SIGTERM, even if a thread is stuck in
 * a forward pass, a grammar or a file system. An orderly stop normally comes well before that.
 */
#pragma once

#include "common/status.h"

/* Call once, with SIGTERM blocked. The timer runs from the moment that the signal is pending. */
Status exit_timer_start(double drain_timeout);

/* The thread that takes a SIGTERM calls this, since the timer may not have seen it pending. */
void exit_timer_note_signal(void);
