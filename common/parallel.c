#include "common/parallel.h"

#include <pthread.h>
#include <stdlib.h>

#include "common/sizes.h"

#define LEAST_BYTES_PER_THREAD MEBIBYTE

/* This many threads outrun a disk, and each one that reads a model has buffers of its own. */
enum {
    MOST_COPYING_THREADS = 32
};

typedef struct {
    ParallelTask task;
    void *context;

    pthread_mutex_t mutex; /* Guards the fields below. */
    size_t next;
    size_t end; /* This is the number of tasks, or the index of the one that gave `status`. */
    Status status;
} Run;

static void *run_tasks(void *argument)
{
    Run *run = argument;

    pthread_mutex_lock(&run->mutex);
    while (run->next < run->end) {
        size_t index = run->next++;

        pthread_mutex_unlock(&run->mutex);
        Status status = run->task(run->context, index);
        pthread_mutex_lock(&run->mutex);

        if (failed(status) && index < run->end) {
            run->end = index;
            run->status = status;
        }
    }
    pthread_mutex_unlock(&run->mutex);
    return NULL;
}

Status parallel_run(size_t threads, size_t count, ParallelTask task, void *context)
{
    Run run = {task, context, PTHREAD_MUTEX_INITIALIZER, .end = count, .status = success()};
    size_t wanted = larger(smaller(threads, count), 1) - 1;
    pthread_t *others = wanted > 0 ? calloc(wanted, sizeof *others) : NULL;
    size_t started = 0;

    /* A process that may start no more threads goes on with those that it has. */
    while (others != NULL && started < wanted &&
           pthread_create(&others[started], NULL, run_tasks, &run) == 0) {
        started++;
    }
    run_tasks(&run);

    while (started > 0) {
        pthread_join(others[--started], NULL);
    }
    free(others);
    pthread_mutex_destroy(&run.mutex);
    return run.status;
}

size_t parallel_threads_for(size_t bytes, size_t available)
{
    return larger(smaller(smaller(available, MOST_COPYING_THREADS), bytes / LEAST_BYTES_PER_THREAD),
                  1);
}
