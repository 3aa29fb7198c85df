/*
 * Writes the log from a background thread, so that a server's threads never wait for standard
 * error. Lines that do not fit the queue, or cannot be written, are dropped. Once the log can be
 * written again, a line says how many are missing.
 */
#pragma once

#include <stddef.h>

#include "common/status.h"

/* Call before any other thread starts. From then on SIGPIPE and SIGXFSZ are ignored. */
Status log_queue_start(void);

/* Call this before exiting. It waits up to a second for queued lines, if the queue was started. */
void log_queue_finish(void);

size_t log_queue_dropped_lines(void);
