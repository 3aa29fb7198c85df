#include "worker/cli/progress.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "common/log.h"
#include "common/sizes.h"
#include "common/system.h"

#define SECONDS_BETWEEN_LINES 10.0

Status check_signals(void)
{
    sigset_t pending;

    sigpending(&pending);
    if (sigismember(&pending, SIGINT) || sigismember(&pending, SIGTERM)) {
        return failure(STATUS_CANCELLED, "interrupted");
    }
    return success();
}

void progress_erase(ProgressBar *bar)
{
    if (bar->is_showing) {
        log_write_text("\r\033[K");
        bar->is_showing = false;
    }
}

static void draw(ProgressBar *bar, const char *doing, size_t done, size_t total)
{
    static const char full[] = "=========================";
    size_t percent = done < total ? done * 100 / total : 100;

    if (done == total) {
        progress_erase(bar);
    } else if (percent != bar->percent && isatty(STDERR_FILENO)) {
        char text[96];

        snprintf(text, sizeof text, "\r%s [%-25.*s] %3zu%% of %zu MiB", doing, (int)percent / 4,
                 full, percent, divide_up(total, MEBIBYTE));
        log_write_text(text);
        bar->is_showing = true;
    }
    bar->percent = percent;
}

static Status show_loading(void *bar, size_t done, size_t total)
{
    draw(bar, "loading", done, total);
    return check_signals();
}

static Status show_download(void *context, const char *file, size_t done, size_t total)
{
    ProgressBar *bar = context;
    double now = system_seconds();

    draw(bar, "downloading", done, total);
    if (bar->last_line == 0 || bar->is_showing) {
        bar->last_line = now;
    } else if (file != NULL && now > bar->last_line + SECONDS_BETWEEN_LINES) {
        log_info("%s: %zu of %zu MiB", file, done / MEBIBYTE, divide_up(total, MEBIBYTE));
        bar->last_line = now;
    }
    return check_signals();
}

Progress progress_of_loading(ProgressBar *bar)
{
    return (Progress){show_loading, bar};
}

DownloadProgress progress_of_download(ProgressBar *bar)
{
    return (DownloadProgress){show_download, bar};
}
