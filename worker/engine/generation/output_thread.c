#include "worker/engine/generation/output_thread.h"

#include <pthread.h>
#include <stdlib.h>

struct OutputThread {
    pthread_t thread;

    /* The mutex guards the fields below. It is not held while a recipient is notified. */
    pthread_mutex_t mutex;

    pthread_cond_t dispatched;
    pthread_cond_t notified;
    TAILQ_HEAD(, Recipient) listed;
    const Recipient *current;
    bool is_stopping;
};

static void unlist(OutputThread *output_thread, Recipient *recipient)
{
    TAILQ_REMOVE(&output_thread->listed, recipient, link);
    recipient->is_listed = false;
}

static void notify_first(OutputThread *output_thread)
{
    Recipient *recipient = TAILQ_FIRST(&output_thread->listed);

    unlist(output_thread, recipient);
    output_thread->current = recipient;

    pthread_mutex_unlock(&output_thread->mutex);
    recipient->notify(recipient->context);
    pthread_mutex_lock(&output_thread->mutex);

    output_thread->current = NULL;
    pthread_cond_broadcast(&output_thread->notified);
}

static void *output_thread_main(void *argument)
{
    OutputThread *output_thread = argument;

    pthread_mutex_lock(&output_thread->mutex);
    while (!output_thread->is_stopping) {
        if (TAILQ_EMPTY(&output_thread->listed)) {
            pthread_cond_wait(&output_thread->dispatched, &output_thread->mutex);
        } else {
            notify_first(output_thread);
        }
    }
    pthread_mutex_unlock(&output_thread->mutex);
    return NULL;
}

Status output_thread_start(OutputThread **started)
{
    OutputThread *output_thread = malloc(sizeof *output_thread);
    if (output_thread == NULL) {
        return out_of_memory("the delivery thread");
    }

    *output_thread = (OutputThread){
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .dispatched = PTHREAD_COND_INITIALIZER,
        .notified = PTHREAD_COND_INITIALIZER,
    };
    TAILQ_INIT(&output_thread->listed);

    int error = pthread_create(&output_thread->thread, NULL, output_thread_main, output_thread);
    if (error != 0) {
        free(output_thread);
        return status_from_errno(error, "starting the delivery thread");
    }
    *started = output_thread;
    return success();
}

void output_thread_stop(OutputThread *output_thread)
{
    if (output_thread == NULL) {
        return;
    }

    pthread_mutex_lock(&output_thread->mutex);
    output_thread->is_stopping = true;
    pthread_cond_signal(&output_thread->dispatched);
    pthread_mutex_unlock(&output_thread->mutex);

    pthread_join(output_thread->thread, NULL);
    free(output_thread);
}

void output_thread_list(OutputThread *output_thread, Recipient *recipient)
{
    pthread_mutex_lock(&output_thread->mutex);
    if (!recipient->is_listed) {
        TAILQ_INSERT_TAIL(&output_thread->listed, recipient, link);
        recipient->is_listed = true;
    }
    pthread_mutex_unlock(&output_thread->mutex);
}

void output_thread_dispatch(OutputThread *output_thread)
{
    pthread_cond_signal(&output_thread->dispatched);
}

void output_thread_forget(OutputThread *output_thread, Recipient *recipient)
{
    pthread_mutex_lock(&output_thread->mutex);
    if (recipient->is_listed) {
        unlist(output_thread, recipient);
    }
    while (output_thread->current == recipient) {
        pthread_cond_wait(&output_thread->notified, &output_thread->mutex);
    }
    pthread_mutex_unlock(&output_thread->mutex);
}
