#pragma once

/* Sends gRPC's own messages to the log. By itself it writes to standard error, and may block. */
void library_log_capture(void);
