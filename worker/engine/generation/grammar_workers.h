/*
 * The threads that advance constrained masks, so that a costly grammar delays only its own answer.
 *
 * A mask needs the token of the last pass, and most take some microseconds. So the engine's thread
 * waits a moment for them, and a row whose mask is late sits out a pass. A mask that was slow last
 * time is not waited for, and goes to threads of its own, which have a low priority.
 *
 * Each of these two lanes is divided fairly among tenants: the one whose jobs have used the least
 * processor time goes first, and no tenant gets all of a lane's threads.
 */
#pragma once

#include <stdint.h>
#include <sys/queue.h>

#include "common/status.h"

typedef enum {
    JOB_IDLE,
    JOB_QUEUED,
    JOB_RUNNING,
    JOB_ABANDONED, /* The job is running, but nobody wants its result. */
    JOB_DONE,
} MaskJobState;

/* Zero a job before its first use. */
typedef struct MaskJob {
    Status (*run)(struct MaskJob *job);
    Status status;

    /* Only the grammar workers use these fields. */
    struct MaskTenant *tenant;
    MaskJobState state;
    bool is_slow;
    uint64_t round;
    TAILQ_ENTRY(MaskJob) link;
} MaskJob;

typedef struct GrammarWorkers GrammarWorkers;

/* No thread is started until the first job is enrolled. */
Status grammar_workers_create(GrammarWorkers **workers);

/* grammar_workers_forget must have been called for every job. Accepts NULL. */
void grammar_workers_destroy(GrammarWorkers *workers);

/* Sets a callback, or NULL, for when a job ends that nobody waits for. It must not block. */
void grammar_workers_on_late_job(GrammarWorkers *workers, void (*wake)(void *context),
                                 void *context);

/* Names the tenant that a job is charged to, by any number. Call it before the first submit. */
Status grammar_workers_enroll(GrammarWorkers *workers, MaskJob *job, uint64_t tenant);

/* A submitted job may not begin until grammar_workers_dispatch wakes the threads. */
void grammar_workers_submit(GrammarWorkers *workers, MaskJob *job);
void grammar_workers_dispatch(GrammarWorkers *workers);

/*
 * Waits for the quick jobs that were submitted since the last call. The timeout is 0.5 ms, plus a
 * little for each job and a small share of `pass_seconds`.
 */
void grammar_workers_wait_briefly(GrammarWorkers *workers, double pass_seconds);

/* Waits until a job is done. One must have been dispatched. */
void grammar_workers_wait_for_any(GrammarWorkers *workers);

/* Returns a job that is done, or NULL if there is none. */
MaskJob *grammar_workers_take(GrammarWorkers *workers);

/* Ensures that grammar_workers_take never returns this job. It does not wait. */
void grammar_workers_cancel(GrammarWorkers *workers, MaskJob *job);

/* Waits until a cancelled job has stopped, and ends its enrolment. Any thread may call this. */
void grammar_workers_forget(GrammarWorkers *workers, MaskJob *job);
