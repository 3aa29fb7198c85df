#include "worker/engine/loop.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "common/cancellation.h"
#include "common/log.h"
#include "common/system.h"
#include "worker/engine/generation/generation.h"
#include "worker/engine/replay.h"
#include "worker/engine/room.h"
#include "worker/engine/state.h"

/* How often a waiting step checks that its caller is still there, and a blocked prompt retries. */
#define POLL_SECONDS 0.1

/* A job or a step. It lives on the stack of the thread that waits for it, unless it is detached. */
typedef struct Ticket {
    LoopJob job;
    void *argument;
    bool is_detached; /* Nobody waits for it, and the engine's thread frees it. */

    Step *step;
    bool has_begun;
    atomic_bool is_unwanted;

    Status status;
    bool is_done;
    pthread_cond_t done;
    STAILQ_ENTRY(Ticket) link;
} Ticket;

typedef STAILQ_HEAD(, Ticket) Tickets;

struct Loop {
    Engine *engine;
    double sequence_ttl;
    double stall_timeout;
    OutputThread *output_thread;
    pthread_t thread;

    /* These steps wait for their turn or their adapters. Only the engine's thread uses the list. */
    Tickets taken_steps;

    /* The engine's thread holds this during a turn, except while it launches or collects a pass. */
    pthread_mutex_t observers;

    pthread_mutex_t mutex; /* This mutex guards the fields below. */
    pthread_cond_t wake;
    Tickets jobs;
    Tickets steps;
    bool was_woken; /* Another thread has called wake_loop since the turn began. */
    bool is_stopping;
};

/* Moves all that other threads have queued to the end of `taken`. */
static void take_tickets(Loop *loop, Tickets *queue, Tickets *taken)
{
    pthread_mutex_lock(&loop->mutex);
    STAILQ_CONCAT(taken, queue);
    pthread_mutex_unlock(&loop->mutex);
}

/* Returns NULL if there is no ticket. */
static Ticket *pop_ticket(Tickets *tickets)
{
    Ticket *ticket = STAILQ_FIRST(tickets);

    if (ticket != NULL) {
        STAILQ_REMOVE_HEAD(tickets, link);
    }
    return ticket;
}

/* The ticket is gone once this returns. */
static void answer_ticket(Loop *loop, Ticket *ticket, Status status)
{
    if (ticket->is_detached) {
        free(ticket);
        return;
    }

    pthread_mutex_lock(&loop->mutex);
    ticket->status = status;
    ticket->is_done = true;
    pthread_cond_signal(&ticket->done);
    pthread_mutex_unlock(&loop->mutex);
}

static void run_jobs(Loop *loop)
{
    Tickets jobs = STAILQ_HEAD_INITIALIZER(jobs);

    take_tickets(loop, &loop->jobs, &jobs);
    for (Ticket *ticket = NULL; (ticket = pop_ticket(&jobs)) != NULL;) {
        answer_ticket(loop, ticket, ticket->job(loop->engine, ticket->argument));
    }
}

/* Launching and collecting can take long, and touch nothing that an observer reads. */
static void let_observers_in(Loop *loop, void (*use_device)(Pass *pass))
{
    atomic_store(&loop->engine->last_progress, system_seconds());
    pthread_mutex_unlock(&loop->observers);
    use_device(&loop->engine->pass);
    pthread_mutex_lock(&loop->observers);
}

static bool deliver(Loop *loop)
{
    bool has_delta = generation_deliver(loop->engine);

    if (has_delta) {
        output_thread_dispatch(loop->output_thread);
    }
    return has_delta;
}

/* Launches and collects a pass. On a GPU, the delivery and the jobs in between run beside it. */
static void run_pass(Loop *loop)
{
    let_observers_in(loop, pass_launch);
    deliver(loop);
    run_jobs(loop);
    let_observers_in(loop, pass_collect);
}

static Status run_step(Loop *loop, Step *step)
{
    Status status = step_admit(loop->engine, step);

    while (step_schedule(loop->engine, step)) {
        run_pass(loop);
        step_settle(loop->engine, step);
    }
    step_finish(loop->engine, step);
    return status;
}

typedef enum {
    STEP_WAITS,
    STEP_REPLAYED, /* The step had a pass to replay a sequence, and needs more. */
    STEP_ANSWERED,
} StepProgress;

static Status begin_step(Loop *loop, Ticket *ticket)
{
    if (ticket->has_begun) {
        return success();
    }
    if (atomic_load(&ticket->is_unwanted)) {
        return failure(STATUS_CANCELLED, "the caller went before its step's turn");
    }
    ticket->has_begun = true;
    return step_begin(loop->engine, ticket->step);
}

static StepProgress advance_step(Loop *loop, Ticket *ticket)
{
    Step *step = ticket->step;
    Status status = begin_step(loop, ticket);
    if (failed(status)) {
        answer_ticket(loop, ticket, status);
        return STEP_ANSWERED;
    }

    ReplayState replay = replay_schedule(loop->engine, step);
    if (replay == REPLAY_SCHEDULED) {
        run_pass(loop);
        replay_settle(loop->engine, step);
        return STEP_REPLAYED;
    }
    if (replay == REPLAY_WAITING || !step_is_ready(step)) {
        return STEP_WAITS;
    }
    answer_ticket(loop, ticket, run_step(loop, step));
    return STEP_ANSWERED;
}

/* Runs the first step that can make progress. Returns false if all wait for their adapters. */
static bool run_next_step(Loop *loop)
{
    Tickets waiting = STAILQ_HEAD_INITIALIZER(waiting);
    StepProgress progress = STEP_WAITS;
    Ticket *ticket = NULL;

    take_tickets(loop, &loop->steps, &loop->taken_steps);
    while (progress == STEP_WAITS && (ticket = pop_ticket(&loop->taken_steps)) != NULL) {
        progress = advance_step(loop, ticket);
        if (progress != STEP_ANSWERED) {
            Tickets *line = progress == STEP_WAITS ? &waiting : &loop->taken_steps;

            STAILQ_INSERT_TAIL(line, ticket, link);
        }
    }

    STAILQ_CONCAT(&waiting, &loop->taken_steps);
    STAILQ_CONCAT(&loop->taken_steps, &waiting);
    return progress != STEP_WAITS;
}

/* Returns false if no prompt could make progress. */
static bool run_generation(Loop *loop)
{
    Engine *engine = loop->engine;
    bool has_moved = generation_schedule(engine);

    if (has_moved) {
        run_pass(loop);
        generation_settle(engine);
    } else {
        has_moved = deliver(loop);
    }
    return (engine->batcher.lacks_resources && room_reclaim_from_silent(engine)) || has_moved;
}

static void expire_sequences(const Loop *loop)
{
    size_t count = owners_expire(&loop->engine->owners, system_seconds() - loop->sequence_ttl);

    if (count > 0) {
        log_info("released %zu sequences that were idle for %g s", count, loop->sequence_ttl);
    }
}

static void sleep_until_needed(Loop *loop)
{
    double deadline = owners_oldest_use(&loop->engine->owners) + loop->sequence_ttl;

    if (loop->engine->batcher.lacks_resources) {
        deadline = fmin(deadline, system_seconds() + POLL_SECONDS);
    }
    atomic_store(&loop->engine->last_progress, INFINITY);
    if (isinf(deadline)) {
        pthread_cond_wait(&loop->wake, &loop->mutex);
    } else {
        struct timespec time = {(time_t)deadline, (long)((deadline - floor(deadline)) * 1e9)};
        pthread_cond_clockwait(&loop->wake, &loop->mutex, CLOCK_MONOTONIC, &time);
    }
}

/* Returns whether this turn may have made work for another. */
static bool run_iteration(Loop *loop)
{
    atomic_store(&loop->engine->last_progress, system_seconds());
    pthread_mutex_lock(&loop->observers);
    run_jobs(loop);
    expire_sequences(loop);

    bool may_be_ready = run_next_step(loop) && !STAILQ_EMPTY(&loop->taken_steps);
    bool has_generated = run_generation(loop);
    pthread_mutex_unlock(&loop->observers);

    return may_be_ready || has_generated;
}

static void *loop_main(void *argument)
{
    Loop *loop = argument;

    pthread_mutex_lock(&loop->mutex);
    while (!loop->is_stopping) {
        loop->was_woken = false;
        pthread_mutex_unlock(&loop->mutex);
        bool is_busy = run_iteration(loop);
        pthread_mutex_lock(&loop->mutex);

        if (!is_busy && STAILQ_EMPTY(&loop->jobs) && STAILQ_EMPTY(&loop->steps) &&
            !loop->was_woken && !loop->is_stopping) {
            sleep_until_needed(loop);
        }
    }
    pthread_mutex_unlock(&loop->mutex);
    return NULL;
}

/* Another thread calls this when it has made work for the engine's thread. */
static void wake_loop(void *argument)
{
    Loop *loop = argument;

    pthread_mutex_lock(&loop->mutex);
    loop->was_woken = true;
    pthread_cond_signal(&loop->wake);
    pthread_mutex_unlock(&loop->mutex);
}

static Status start_threads(Loop *loop)
{
    TRY(output_thread_start(&loop->output_thread));

    int error = pthread_create(&loop->thread, NULL, loop_main, loop);
    return error == 0 ? success() : status_from_errno(error, "starting the engine's thread");
}

Status loop_start(Engine *engine, const LoopOptions *options, Loop **started)
{
    Loop *loop = malloc(sizeof *loop);
    if (loop == NULL) {
        return out_of_memory("the engine's thread");
    }

    *loop = (Loop){
        .engine = engine,
        .sequence_ttl = options->sequence_ttl > 0 ? options->sequence_ttl : INFINITY,
        .stall_timeout = options->stall_timeout > 0 ? options->stall_timeout : INFINITY,
        .observers = PTHREAD_MUTEX_INITIALIZER,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .wake = PTHREAD_COND_INITIALIZER,
    };
    STAILQ_INIT(&loop->taken_steps);
    STAILQ_INIT(&loop->jobs);
    STAILQ_INIT(&loop->steps);

    atomic_store(&engine->last_progress, INFINITY);

    Status status = start_threads(loop);
    if (failed(status)) {
        output_thread_stop(loop->output_thread);
        free(loop);
        return status;
    }
    grammar_workers_on_late_job(engine->grammar_workers, wake_loop, loop);
    *started = loop;
    return success();
}

void loop_stop(Loop *loop)
{
    if (loop == NULL) {
        return;
    }

    pthread_mutex_lock(&loop->mutex);
    loop->is_stopping = true;
    pthread_cond_signal(&loop->wake);
    pthread_mutex_unlock(&loop->mutex);

    pthread_join(loop->thread, NULL);
    run_jobs(loop); /* Only detached jobs can be left. */
    grammar_workers_on_late_job(loop->engine->grammar_workers, NULL, NULL);
    output_thread_stop(loop->output_thread);
    free(loop);
}

Status loop_observe(Loop *loop, LoopObserver observer, void *argument)
{
    pthread_mutex_lock(&loop->observers);
    Status status = observer(loop->engine, argument);
    pthread_mutex_unlock(&loop->observers);

    return status;
}

Status loop_interject(Loop *loop, LoopJob job, void *argument)
{
    pthread_mutex_lock(&loop->observers);
    Status status = job(loop->engine, argument);
    pthread_mutex_unlock(&loop->observers);

    wake_loop(loop);
    return status;
}

/* Waits briefly for a step's result, and then checks without the mutex whether it was cancelled. */
static void watch_caller(Loop *loop, Ticket *ticket)
{
    system_wait_until(&ticket->done, &loop->mutex, system_seconds() + POLL_SECONDS);
    if (!ticket->is_done) {
        pthread_mutex_unlock(&loop->mutex);
        atomic_store(&ticket->is_unwanted, failed(cancellation_check()));
        pthread_mutex_lock(&loop->mutex);
    }
}

static Status wait_for_ticket(Loop *loop, Tickets *queue, Ticket *ticket)
{
    system_create_condition(&ticket->done);

    pthread_mutex_lock(&loop->mutex);
    STAILQ_INSERT_TAIL(queue, ticket, link);
    pthread_cond_signal(&loop->wake);

    while (!ticket->is_done) {
        if (ticket->step == NULL) {
            pthread_cond_wait(&ticket->done, &loop->mutex);
        } else {
            watch_caller(loop, ticket);
        }
    }
    pthread_mutex_unlock(&loop->mutex);

    pthread_cond_destroy(&ticket->done);
    return ticket->status;
}

Status loop_call(Loop *loop, LoopJob job, void *argument)
{
    return wait_for_ticket(loop, &loop->jobs, &(Ticket){job, argument});
}

Status loop_step(Loop *loop, Step *step)
{
    return wait_for_ticket(loop, &loop->steps, &(Ticket){.step = step});
}

static Status forget_owner(Engine *engine, void *name)
{
    owners_forget(&engine->owners, name);
    return success();
}

void loop_forget_owner(Loop *loop, const char *name)
{
    size_t size = strlen(name) + 1;
    Ticket *ticket = malloc(sizeof *ticket + size);
    if (ticket == NULL) {
        return;
    }

    *ticket = (Ticket){forget_owner, memcpy(ticket + 1, name, size), .is_detached = true};
    pthread_mutex_lock(&loop->mutex);
    STAILQ_INSERT_TAIL(&loop->jobs, ticket, link);
    pthread_cond_signal(&loop->wake);
    pthread_mutex_unlock(&loop->mutex);
}

OutputThread *loop_output_thread(const Loop *loop)
{
    return loop->output_thread;
}

Status loop_check_progress(const Loop *loop)
{
    double stalled = system_seconds() - atomic_load(&loop->engine->last_progress);

    return stalled > loop->stall_timeout
               ? failure(STATUS_UNAVAILABLE, "the engine has made no progress for %.0f s", stalled)
               : success();
}
