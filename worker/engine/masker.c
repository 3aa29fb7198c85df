#include "worker/engine/masker.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/sizes.h"
#include "common/system.h"

/* A late row loses a whole pass, and waiting costs every row. These weigh one against the other. */
#define WAIT_SECONDS 500e-6
#define WAIT_SECONDS_PER_JOB 25e-6
#define WAIT_SHARE_OF_PASS 0.05
#define SLOW_SECONDS 1e-3

enum {
    /* So that a job which turns out to be slow leaves a thread to the others. */
    THREADS_PER_LANE = 2,
    LANES = 2,
    SLOW_NICENESS = 10,
};

typedef TAILQ_HEAD(, MaskJob) Jobs;

typedef struct {
    Masker *masker;
    Jobs queued;
    pthread_cond_t dispatched;
} Lane;

struct Masker {
    pthread_t threads[LANES * THREADS_PER_LANE];
    size_t thread_count;

    pthread_mutex_t mutex; /* For the rest, and for the masker's part of each job. */
    Lane lanes[LANES];     /* By `is_slow`. */
    Jobs done;
    pthread_cond_t finished;
    bool is_stopping;

    uint64_t round; /* It ends with each brief wait. */
    size_t awaited; /* This round's quick jobs that are not done. */
    void (*wake)(void *context);
    void *context;
};

/* Call once for a job, when it ends or is cancelled. False if nobody was waiting for it. */
static bool stop_awaiting(Masker *masker, const MaskJob *job)
{
    bool was_awaited = !job->is_slow && job->round == masker->round;

    masker->awaited -= was_awaited;
    return was_awaited;
}

static void finish(Masker *masker, MaskJob *job, bool was_slow)
{
    if (job->state == JOB_ABANDONED) {
        job->state = JOB_IDLE;
        pthread_cond_broadcast(&masker->finished);
        return;
    }

    bool was_awaited = stop_awaiting(masker, job);
    job->is_slow = was_slow;
    job->state = JOB_DONE;
    TAILQ_INSERT_TAIL(&masker->done, job, link);

    if (masker->awaited == 0) {
        pthread_cond_broadcast(&masker->finished);
    }
    if (!was_awaited && masker->wake != NULL) {
        masker->wake(masker->context);
    }
}

static void run_first(Lane *lane)
{
    Masker *masker = lane->masker;
    MaskJob *job = TAILQ_FIRST(&lane->queued);

    TAILQ_REMOVE(&lane->queued, job, link);
    job->state = JOB_RUNNING;
    pthread_mutex_unlock(&masker->mutex);

    double start = system_thread_seconds();
    job->status = job->run(job);
    bool was_slow = system_thread_seconds() - start > SLOW_SECONDS;

    pthread_mutex_lock(&masker->mutex);
    finish(masker, job, was_slow);
}

static void *lane_main(void *argument)
{
    Lane *lane = argument;
    Masker *masker = lane->masker;

    if (lane == &masker->lanes[true]) {
        setpriority(PRIO_PROCESS, (id_t)gettid(), SLOW_NICENESS);
    }

    pthread_mutex_lock(&masker->mutex);
    while (!masker->is_stopping) {
        if (TAILQ_EMPTY(&lane->queued)) {
            pthread_cond_wait(&lane->dispatched, &masker->mutex);
        } else {
            run_first(lane);
        }
    }
    pthread_mutex_unlock(&masker->mutex);
    return NULL;
}

Status masker_create(Masker **created)
{
    Masker *masker = *created = calloc(1, sizeof *masker);
    if (masker == NULL) {
        return out_of_memory("the masks' threads");
    }

    pthread_mutex_init(&masker->mutex, NULL);
    system_create_condition(&masker->finished);
    TAILQ_INIT(&masker->done);

    for (Lane *lane = masker->lanes; lane < masker->lanes + LANES; lane++) {
        lane->masker = masker;
        TAILQ_INIT(&lane->queued);
        pthread_cond_init(&lane->dispatched, NULL);
    }
    return success();
}

Status masker_start(Masker *masker)
{
    for (; masker->thread_count < COUNT_OF(masker->threads); masker->thread_count++) {
        int error = pthread_create(&masker->threads[masker->thread_count], NULL, lane_main,
                                   &masker->lanes[masker->thread_count % LANES]);
        if (error != 0) {
            return status_from_errno(error, "starting a thread for masks");
        }
    }
    return success();
}

void masker_destroy(Masker *masker)
{
    if (masker == NULL) {
        return;
    }

    pthread_mutex_lock(&masker->mutex);
    masker->is_stopping = true;
    for (Lane *lane = masker->lanes; lane < masker->lanes + LANES; lane++) {
        pthread_cond_broadcast(&lane->dispatched);
    }
    pthread_mutex_unlock(&masker->mutex);

    for (size_t index = 0; index < masker->thread_count; index++) {
        pthread_join(masker->threads[index], NULL);
    }
    free(masker);
}

void masker_on_late_job(Masker *masker, void (*wake)(void *context), void *context)
{
    pthread_mutex_lock(&masker->mutex);
    masker->wake = wake;
    masker->context = context;
    pthread_mutex_unlock(&masker->mutex);
}

void masker_submit(Masker *masker, MaskJob *job)
{
    pthread_mutex_lock(&masker->mutex);
    job->state = JOB_QUEUED;
    job->round = masker->round;
    masker->awaited += !job->is_slow;
    TAILQ_INSERT_TAIL(&masker->lanes[job->is_slow].queued, job, link);
    pthread_mutex_unlock(&masker->mutex);
}

void masker_dispatch(Masker *masker)
{
    pthread_mutex_lock(&masker->mutex);
    for (Lane *lane = masker->lanes; lane < masker->lanes + LANES; lane++) {
        if (!TAILQ_EMPTY(&lane->queued)) {
            pthread_cond_broadcast(&lane->dispatched);
        }
    }
    pthread_mutex_unlock(&masker->mutex);
}

void masker_wait_briefly(Masker *masker, double pass_seconds)
{
    pthread_mutex_lock(&masker->mutex);
    double deadline = system_seconds() + WAIT_SECONDS + WAIT_SHARE_OF_PASS * pass_seconds +
                      WAIT_SECONDS_PER_JOB * (double)masker->awaited;

    while (masker->awaited > 0 && system_seconds() < deadline) {
        system_wait_until(&masker->finished, &masker->mutex, deadline);
    }
    masker->awaited = 0;
    masker->round++;
    pthread_mutex_unlock(&masker->mutex);
}

void masker_wait_for_any(Masker *masker)
{
    pthread_mutex_lock(&masker->mutex);
    while (TAILQ_EMPTY(&masker->done)) {
        pthread_cond_wait(&masker->finished, &masker->mutex);
    }
    pthread_mutex_unlock(&masker->mutex);
}

MaskJob *masker_take(Masker *masker)
{
    pthread_mutex_lock(&masker->mutex);
    MaskJob *job = TAILQ_FIRST(&masker->done);
    if (job != NULL) {
        TAILQ_REMOVE(&masker->done, job, link);
        job->state = JOB_IDLE;
    }
    pthread_mutex_unlock(&masker->mutex);
    return job;
}

void masker_cancel(Masker *masker, MaskJob *job)
{
    pthread_mutex_lock(&masker->mutex);
    if (job->state == JOB_DONE) {
        TAILQ_REMOVE(&masker->done, job, link);
    } else {
        stop_awaiting(masker, job);
    }
    if (job->state == JOB_QUEUED) {
        TAILQ_REMOVE(&masker->lanes[job->is_slow].queued, job, link);
    }
    job->state = job->state == JOB_RUNNING ? JOB_ABANDONED : JOB_IDLE;
    pthread_mutex_unlock(&masker->mutex);
}

void masker_forget(Masker *masker, const MaskJob *job)
{
    pthread_mutex_lock(&masker->mutex);
    while (job->state != JOB_IDLE) {
        pthread_cond_wait(&masker->finished, &masker->mutex);
    }
    pthread_mutex_unlock(&masker->mutex);
}
