/* Shows how start-up is getting on, and ends it with CANCELLED if a blocked signal has come. */
#pragma once

#include "loader/model/model_files.h"
#include "worker/download/endpoint.h"

/* Zeroed, it shows nothing yet. */
typedef struct {
    bool is_showing;
    size_t percent;
    double last_line; /* When a download was last logged. */
} ProgressBar;

/* On a terminal both draw a bar. Elsewhere a download logs a line from time to time. */
Progress progress_of_loading(ProgressBar *bar);
DownloadProgress progress_of_download(ProgressBar *bar);
void progress_erase(ProgressBar *bar);

Status check_signals(void);
