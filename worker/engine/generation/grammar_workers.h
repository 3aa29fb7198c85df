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
    JOB_ABANDONED, /* It is running, and nobody wants its result. */
    JOB_DONE,
} MaskJobState;

/* It starts zeroed. */
typedef struct MaskJob {
    Status (*run)(struct MaskJob *job);
    Status status;

    /* The grammar workers'. */
    struct MaskTenant *tenant;
    MaskJobState state;
    bool is_slow;
    uint64_t round;
    TAILQ_ENTRY(MaskJob) link;
} MaskJob;

typedef struct GrammarWorkers GrammarWorkers;

/* It has no threads until the first job is enrolled. */
Status grammar_workers_create(GrammarWorkers **workers);

/* Every job must have been forgotten. Accepts NULL. */
void grammar_workers_destroy(GrammarWorkers *workers);

/* `wake` is called when a job is done that nobody waits for. It must not block. It may be NULL. */
void grammar_workers_on_late_job(GrammarWorkers *workers, void (*wake)(void *context),
                                 void *context);

/* Says whom a job is charged to, before it is first submitted. Any number names a tenant. */
Status grammar_workers_enroll(GrammarWorkers *workers, MaskJob *job, uint64_t tenant);

/* Jobs begin by the time of the next dispatch. */
void grammar_workers_submit(GrammarWorkers *workers, MaskJob *job);
void grammar_workers_dispatch(GrammarWorkers *workers);

/* Waits for the quick jobs that were submitted since it last did, but no longer than they merit. */
void grammar_workers_wait_briefly(GrammarWorkers *workers, double pass_seconds);

/* Waits until a job is done. One must have been dispatched. */
void grammar_workers_wait_for_any(GrammarWorkers *workers);

/* A job that is done, or NULL. */
MaskJob *grammar_workers_take(GrammarWorkers *workers);

/* The job will not be taken. This does not wait. */
void grammar_workers_cancel(GrammarWorkers *workers, MaskJob *job);

/* Waits until a cancelled job is no longer running, and ends its enrolment. Any thread may call. */
void grammar_workers_forget(GrammarWorkers *workers, MaskJob *job);
