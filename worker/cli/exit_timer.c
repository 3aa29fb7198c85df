#include "worker/cli/exit_timer.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "common/log.h"
#include "common/sizes.h"
#include "common/system.h"

/* The rest of the 2 s is left for the log's thread and for the kernel's clean-up. */
#define GRACE_SECONDS 1.5
#define LOG_SECONDS 0.1

/* The thread is never joined, so what it uses lasts as long as the process. */
static struct {
    int pending_signal;
    int taken_signal;
    double drain_timeout;
} timer;

static void *timer_main(void *unused)
{
    struct pollfd events[] = {{timer.pending_signal, POLLIN}, {timer.taken_signal, POLLIN}};
    (void)unused;

    while (poll(events, COUNT_OF(events), -1) <= 0) {
    }
    system_sleep(timer.drain_timeout + GRACE_SECONDS);
    log_warning("some work has not stopped since the drain's timeout, so the worker ends by force");
    system_sleep(LOG_SECONDS);
    _exit(0);
}

Status exit_timer_start(double drain_timeout)
{
    sigset_t signals;
    pthread_t thread;

    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    timer.pending_signal = signalfd(-1, &signals, SFD_CLOEXEC);
    timer.taken_signal = eventfd(0, EFD_CLOEXEC);
    timer.drain_timeout = drain_timeout;
    if (timer.pending_signal < 0 || timer.taken_signal < 0) {
        return status_from_errno(errno, "starting the timer for SIGTERM");
    }

    int error = pthread_create(&thread, NULL, timer_main, NULL);
    if (error != 0) {
        return status_from_errno(error, "starting the timer for SIGTERM");
    }
    pthread_detach(thread);
    return success();
}

void exit_timer_note_signal(void)
{
    eventfd_write(timer.taken_signal, 1);
}
