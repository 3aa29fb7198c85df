/* Shows the progress of start-up, and ends it with CANCELLED if SIGINT or SIGTERM is pending. */
#pragma once

#include "loader/model/model_files.h"
#include "worker/download/endpoint.h"

/* A bar starts zeroed. */
typedef struct {
    bool is_showing;
    size_t percent;
    double last_line; /* When a download was last logged. */
} ProgressBar;

/* On a terminal both draw a bar. Elsewhere a download logs a line from time to time. */
Progress progress_of_loading(ProgressBar *bar);
DownloadProgress progress_of_download(ProgressBar *bar);
void progress_erase(ProgressBar *bar);

/* Fails with CANCELLED if a blocked SIGINT or SIGTERM is pending. */
Status check_signals(void);
