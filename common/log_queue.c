#include "common/log_queue.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/log.h"
#include "common/sizes.h"
#include "common/system.h"

#define BATCH_SIZE (512 * KIBIBYTE)
#define RETRY_SECONDS 0.25
#define FINISH_SECONDS 1.0

typedef struct {
    char text[BATCH_SIZE];
    size_t size;

    /* Once a batch has dropped a line it drops all later ones, so that the log has a single gap. */
    size_t dropped_after;
} Batch;

/* Threads add to one batch while the writer empties the other. */
static struct {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    Batch batches[2];
    size_t filling;
    bool is_finishing;
    bool has_finished;

    bool has_started;
    pthread_t thread;
    atomic_size_t dropped;
} queue = {PTHREAD_MUTEX_INITIALIZER};

typedef struct {
    size_t unreported; /* Dropped lines that the log has yet to mention. */
    LogLine rest;      /* The rest of a partly written line, which must be written next. */
} Writer;

static void enqueue(Text text)
{
    pthread_mutex_lock(&queue.mutex);
    Batch *batch = &queue.batches[queue.filling];

    if (batch->dropped_after == 0 && text.size <= BATCH_SIZE - batch->size) {
        memcpy(batch->text + batch->size, text.data, text.size);
        batch->size += text.size;
    } else {
        batch->dropped_after++;
        atomic_fetch_add(&queue.dropped, 1);
    }
    pthread_cond_broadcast(&queue.changed);
    pthread_mutex_unlock(&queue.mutex);
}

/* Writes the text, and returns the part that an error left unwritten. */
static Text write_all(Text text)
{
    while (text.size > 0) {
        ssize_t count = write(STDERR_FILENO, text.data, text.size);

        if (count > 0) {
            text = text_after(text, (size_t)count);
        } else if (count < 0 && errno == EAGAIN) {
            poll(&(struct pollfd){STDERR_FILENO, POLLOUT}, 1, -1);
        } else if (count == 0 || errno != EINTR) {
            break;
        }
    }
    return text;
}

static void keep_rest(Writer *writer, Text rest)
{
    memmove(writer->rest.text, rest.data, rest.size);
    writer->rest.size = rest.size;
}

static bool finish_line(Writer *writer)
{
    keep_rest(writer, write_all((Text){writer->rest.text, writer->rest.size}));
    return writer->rest.size == 0;
}

/* Returns false if nothing was written. One write per line keeps lines whole in a shared pipe. */
static bool write_line(Writer *writer, Text line)
{
    if (!finish_line(writer)) {
        return false;
    }

    Text rest = write_all(line);
    if (rest.size == line.size) {
        return false;
    }
    keep_rest(writer, rest);
    return true;
}

/* Logs how many lines were dropped, if any. Returns false while the log cannot be written. */
static bool report_gap(Writer *writer)
{
    char message[128];
    LogLine line;

    if (writer->unreported == 0) {
        return finish_line(writer);
    }

    snprintf(message, sizeof message,
             "dropped %zu lines of the log: standard error was not read, or could not be written",
             writer->unreported);
    log_compose(LOG_WARNINGS, message, &line);
    if (!write_line(writer, (Text){line.text, line.size})) {
        return false;
    }
    writer->unreported = 0;
    return true;
}

static void write_batch(Writer *writer, Batch *batch)
{
    for (Text rest = {batch->text, batch->size}; rest.size > 0;) {
        Text line = {rest.data, smaller(rest.size, sizeof writer->rest.text)};
        const char *end = memchr(line.data, '\n', line.size);

        line.size = end != NULL ? (size_t)(end - line.data) + 1 : line.size;
        if (!report_gap(writer) || !write_line(writer, line)) {
            writer->unreported++;
            atomic_fetch_add(&queue.dropped, 1);
        }
        rest = text_after(rest, line.size);
    }

    writer->unreported += batch->dropped_after;
    batch->size = batch->dropped_after = 0;
    report_gap(writer);
}

/* Waits for lines and returns their batch, which may be empty when a failed write is retried. */
static Batch *take_batch(const Writer *writer, bool *is_last)
{
    pthread_mutex_lock(&queue.mutex);
    Batch *batch = &queue.batches[queue.filling];

    if (batch->size == 0 && !queue.is_finishing) {
        if (writer->unreported > 0 || writer->rest.size > 0) {
            system_wait_until(&queue.changed, &queue.mutex, system_seconds() + RETRY_SECONDS);
        } else {
            pthread_cond_wait(&queue.changed, &queue.mutex);
        }
    }
    queue.filling = 1 - queue.filling;
    *is_last = queue.is_finishing;
    pthread_mutex_unlock(&queue.mutex);
    return batch;
}

static void *writer_main(void *unused)
{
    Writer writer = {0};

    for (bool is_last = false; !is_last;) {
        write_batch(&writer, take_batch(&writer, &is_last));
    }

    pthread_mutex_lock(&queue.mutex);
    queue.has_finished = true;
    pthread_cond_broadcast(&queue.changed);
    pthread_mutex_unlock(&queue.mutex);
    return unused;
}

Status log_queue_start(void)
{
    sigset_t all;
    sigset_t callers;

    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    system_create_condition(&queue.changed);

    /* The thread inherits the mask, and must not be given a signal that another waits for. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    int error = pthread_create(&queue.thread, NULL, writer_main, NULL);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    if (error != 0) {
        return status_from_errno(error, "starting the log's thread");
    }

    queue.has_started = true;
    log_divert(enqueue);
    return success();
}

void log_queue_finish(void)
{
    double deadline = system_seconds() + FINISH_SECONDS;

    if (!queue.has_started) {
        return;
    }

    pthread_mutex_lock(&queue.mutex);
    queue.is_finishing = true;
    pthread_cond_broadcast(&queue.changed);
    while (!queue.has_finished && system_seconds() < deadline) {
        system_wait_until(&queue.changed, &queue.mutex, deadline);
    }
    bool has_finished = queue.has_finished;
    pthread_mutex_unlock(&queue.mutex);

    /* A writer that is stuck ends with the process. */
    if (has_finished) {
        pthread_join(queue.thread, NULL);
    } else {
        pthread_detach(queue.thread);
    }
}

size_t log_queue_dropped_lines(void)
{
    return atomic_load(&queue.dropped);
}
