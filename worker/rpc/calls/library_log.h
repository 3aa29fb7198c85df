#pragma once

/*
 * Sends gRPC's own messages to the log. Otherwise gRPC writes to standard error, which may block.
 */
void library_log_capture(void);
