#include "worker/rpc/calls/call_threads.h"

#include <stdlib.h>

#include "common/cancellation.h"
#include "common/system.h"

#define PROBE_STACK_SIZE USABLE_STACK(256 * KIBIBYTE)
#define STANDBY_SECONDS 0.5 /* The time limit of a queued check, since others wait behind it. */

struct CallThreads {
    const Service *service;
    const Serving *serving;
    Budget probes;
    pthread_t standby; /* This thread serves the health checks that got no other. */

    pthread_mutex_t mutex;
    pthread_cond_t call_ended;
    TAILQ_HEAD(, Accepted) wakeable;
    size_t call_count; /* This includes the calls in `on_standby`. */

    pthread_cond_t standby_changed;
    TAILQ_HEAD(, Accepted) on_standby;
    size_t standby_count;
    bool standby_ends;
};

Accepted *accepted_create(const Serving *serving)
{
    Accepted *accepted = calloc(1, sizeof *accepted);

    if (accepted != NULL) {
        call_init(&accepted->call, &serving->budgets->request_bytes);
        grpc_call_details_init(&accepted->details);
        grpc_metadata_array_init(&accepted->metadata);
    }
    return accepted;
}

void accepted_destroy(Accepted *accepted)
{
    grpc_call_details_destroy(&accepted->details);
    grpc_metadata_array_destroy(&accepted->metadata);
    call_destroy(&accepted->call);

    if (accepted->call.peer != NULL) {
        peers_leave(relay_peers(accepted->call.relay), accepted->call.peer);
    }
    if (accepted->budget != NULL) {
        budget_give(accepted->budget, 1);
    }
    free(accepted);
}

static Status check_wanted(void *context)
{
    Accepted *accepted = context;

    TRY(serving_check_deadline(accepted->threads->serving));
    return call_check_open(&accepted->call);
}

/* Runs a call to its end. The call must be in `wakeable`. */
static void *call_main(void *argument)
{
    Accepted *accepted = argument;
    CallThreads *threads = accepted->threads;

    call_begin(&accepted->call);
    cancellation_set((Cancellation){check_wanted, accepted});
    Status status = threads->service->handle(threads->serving, &accepted->call);
    cancellation_set((Cancellation){0});

    pthread_mutex_lock(&threads->mutex);
    TAILQ_REMOVE(&threads->wakeable, accepted, link);
    pthread_mutex_unlock(&threads->mutex);

    call_end_record(&accepted->call, &status);
    call_finish(&accepted->call, status);
    accepted_destroy(accepted);

    pthread_mutex_lock(&threads->mutex);
    threads->call_count--;
    pthread_cond_signal(&threads->call_ended);
    pthread_mutex_unlock(&threads->mutex);
    return NULL;
}

/* On the main port, health calls beyond MAX_PROBES are charged to the ordinary budget. */
static Status pay_for_thread(CallThreads *threads, Accepted *accepted, CallKind kind)
{
    Budget *calls = &threads->serving->budgets->grpc_calls;
    bool is_for_probes = threads->service->is_for_probes;

    if ((kind != CALL_WORK || is_for_probes) && budget_take(&threads->probes, 1)) {
        accepted->budget = &threads->probes;
    } else if (is_for_probes) {
        return failure(STATUS_RESOURCE_EXHAUSTED,
                       "too many health calls are in progress; the limit is %d", MAX_PROBES);
    } else if (budget_take(calls, 1)) {
        accepted->budget = calls;
    } else {
        return failure(STATUS_RESOURCE_EXHAUSTED,
                       "too many calls are in progress; the limit is %zu", (size_t)calls->limit);
    }
    return success();
}

static Status start_thread(CallThreads *threads, Accepted *accepted, CallKind kind)
{
    pthread_attr_t attributes;
    pthread_t thread;

    TRY(pay_for_thread(threads, accepted, kind));
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes,
                              kind == CALL_WORK ? REQUEST_STACK_SIZE : PROBE_STACK_SIZE);

    pthread_mutex_lock(&threads->mutex);
    bool has_started = pthread_create(&thread, &attributes, call_main, accepted) == 0;
    if (has_started) {
        TAILQ_INSERT_TAIL(&threads->wakeable, accepted, link);
        threads->call_count++;
    }
    pthread_mutex_unlock(&threads->mutex);

    pthread_attr_destroy(&attributes);
    return has_started
               ? success()
               : failure(STATUS_RESOURCE_EXHAUSTED, "no thread can be started for another call");
}

static bool put_on_standby(CallThreads *threads, Accepted *accepted)
{
    pthread_mutex_lock(&threads->mutex);
    bool has_room = threads->standby_count < MAX_PROBES;
    if (has_room) {
        TAILQ_INSERT_TAIL(&threads->on_standby, accepted, link);
        threads->standby_count++;
        threads->call_count++;
        pthread_cond_signal(&threads->standby_changed);
    }
    pthread_mutex_unlock(&threads->mutex);
    return has_room;
}

Status call_threads_run(CallThreads *threads, Accepted *accepted, CallKind kind)
{
    accepted->threads = threads;
    Status status = start_thread(threads, accepted, kind);

    if (failed(status) && kind == CALL_CHECK && put_on_standby(threads, accepted)) {
        return success();
    }
    return status;
}

/* Waits for a queued check. Returns NULL when the standby thread is to end. */
static Accepted *take_from_standby(CallThreads *threads)
{
    pthread_mutex_lock(&threads->mutex);
    while (threads->standby_count == 0 && !threads->standby_ends) {
        pthread_cond_wait(&threads->standby_changed, &threads->mutex);
    }

    Accepted *accepted = TAILQ_FIRST(&threads->on_standby);
    if (accepted != NULL) {
        TAILQ_REMOVE(&threads->on_standby, accepted, link);
        TAILQ_INSERT_TAIL(&threads->wakeable, accepted, link);
        threads->standby_count--;
    }
    pthread_mutex_unlock(&threads->mutex);
    return accepted;
}

static void *standby_main(void *threads)
{
    for (Accepted *accepted = NULL; (accepted = take_from_standby(threads)) != NULL;) {
        accepted->call.last_moment = system_seconds() + STANDBY_SECONDS;
        call_main(accepted);
    }
    return NULL;
}

Status call_threads_create(const Service *service, const Serving *serving, CallThreads **created)
{
    CallThreads *threads = malloc(sizeof *threads);
    if (threads == NULL) {
        return out_of_memory("the server");
    }

    *threads = (CallThreads){
        .service = service,
        .serving = serving,
        .probes = {MAX_PROBES},
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .call_ended = PTHREAD_COND_INITIALIZER,
        .standby_changed = PTHREAD_COND_INITIALIZER,
    };
    TAILQ_INIT(&threads->wakeable);
    TAILQ_INIT(&threads->on_standby);

    int error = pthread_create(&threads->standby, NULL, standby_main, threads);
    if (error != 0) {
        free(threads);
        return status_from_errno(error, "starting the thread for health checks");
    }
    *created = threads;
    return success();
}

void call_threads_destroy(CallThreads *threads)
{
    if (threads == NULL) {
        return;
    }

    pthread_mutex_lock(&threads->mutex);
    while (threads->call_count > 0) {
        pthread_cond_wait(&threads->call_ended, &threads->mutex);
    }
    threads->standby_ends = true;
    pthread_cond_signal(&threads->standby_changed);
    pthread_mutex_unlock(&threads->mutex);

    pthread_join(threads->standby, NULL);
    free(threads);
}

void call_threads_wake(CallThreads *threads)
{
    Accepted *accepted = NULL;

    pthread_mutex_lock(&threads->mutex);
    TAILQ_FOREACH (accepted, &threads->wakeable, link) {
        call_wake(&accepted->call);
    }
    pthread_mutex_unlock(&threads->mutex);
}

bool call_threads_end_idle(CallThreads *threads)
{
    Accepted *accepted = NULL;

    pthread_mutex_lock(&threads->mutex);
    TAILQ_FOREACH (accepted, &threads->wakeable, link) {
        if (atomic_load(&accepted->call.is_idle)) {
            call_abort(&accepted->call, failure(STATUS_UNAVAILABLE, STOPPING));
        }
    }
    bool has_calls = threads->call_count > 0;
    pthread_mutex_unlock(&threads->mutex);
    return has_calls;
}
