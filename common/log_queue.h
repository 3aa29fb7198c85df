/*
 * For a server, whose threads must not wait for standard error: a thread of its own writes the log.
 * Lines that do not fit the queue, or cannot be written, are dropped. The log says how many, in
 * their place, once it can be written again.
 */
#pragma once

#include <stddef.h>

#include "common/status.h"

/* Call before any other thread starts. From then on SIGPIPE and SIGXFSZ are ignored. */
Status log_queue_start(void);

/* Before the process exits: waits up to a second for what is queued. It need not have started. */
void log_queue_finish(void);

size_t log_queue_dropped_lines(void);
