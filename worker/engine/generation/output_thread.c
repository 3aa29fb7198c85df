#include "worker/engine/generation/output_thread.h"

#include <pthread.h>
#include <stdlib.h>

struct Courier {
    pthread_t thread;

    pthread_mutex_t mutex; /* For the rest. It is not held while a recipient is notified. */
    pthread_cond_t dispatched;
    pthread_cond_t notified;
    TAILQ_HEAD(, Recipient) listed;
    const Recipient *current;
    bool is_stopping;
};

static void unlist(Courier *courier, Recipient *recipient)
{
    TAILQ_REMOVE(&courier->listed, recipient, link);
    recipient->is_listed = false;
}

static void notify_first(Courier *courier)
{
    Recipient *recipient = TAILQ_FIRST(&courier->listed);

    unlist(courier, recipient);
    courier->current = recipient;

    pthread_mutex_unlock(&courier->mutex);
    recipient->notify(recipient->context);
    pthread_mutex_lock(&courier->mutex);

    courier->current = NULL;
    pthread_cond_broadcast(&courier->notified);
}

static void *courier_main(void *argument)
{
    Courier *courier = argument;

    pthread_mutex_lock(&courier->mutex);
    while (!courier->is_stopping) {
        if (TAILQ_EMPTY(&courier->listed)) {
            pthread_cond_wait(&courier->dispatched, &courier->mutex);
        } else {
            notify_first(courier);
        }
    }
    pthread_mutex_unlock(&courier->mutex);
    return NULL;
}

Status courier_start(Courier **started)
{
    Courier *courier = malloc(sizeof *courier);
    if (courier == NULL) {
        return out_of_memory("the delivery thread");
    }

    *courier = (Courier){
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .dispatched = PTHREAD_COND_INITIALIZER,
        .notified = PTHREAD_COND_INITIALIZER,
    };
    TAILQ_INIT(&courier->listed);

    int error = pthread_create(&courier->thread, NULL, courier_main, courier);
    if (error != 0) {
        free(courier);
        return status_from_errno(error, "starting the delivery thread");
    }
    *started = courier;
    return success();
}

void courier_stop(Courier *courier)
{
    if (courier == NULL) {
        return;
    }

    pthread_mutex_lock(&courier->mutex);
    courier->is_stopping = true;
    pthread_cond_signal(&courier->dispatched);
    pthread_mutex_unlock(&courier->mutex);

    pthread_join(courier->thread, NULL);
    free(courier);
}

void courier_list(Courier *courier, Recipient *recipient)
{
    pthread_mutex_lock(&courier->mutex);
    if (!recipient->is_listed) {
        TAILQ_INSERT_TAIL(&courier->listed, recipient, link);
        recipient->is_listed = true;
    }
    pthread_mutex_unlock(&courier->mutex);
}

void courier_dispatch(Courier *courier)
{
    pthread_cond_signal(&courier->dispatched);
}

void courier_forget(Courier *courier, Recipient *recipient)
{
    pthread_mutex_lock(&courier->mutex);
    if (recipient->is_listed) {
        unlist(courier, recipient);
    }
    while (courier->current == recipient) {
        pthread_cond_wait(&courier->notified, &courier->mutex);
    }
    pthread_mutex_unlock(&courier->mutex);
}
