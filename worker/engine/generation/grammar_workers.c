#include "worker/engine/generation/grammar_workers.h"

#include <math.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/sizes.h"
#include "common/system.h"
#include "scheduler/tree.h"

/* A late row loses a whole pass, and waiting costs every row. These weigh one against the other. */
#define WAIT_SECONDS 500e-6
#define WAIT_SECONDS_PER_JOB 25e-6
#define WAIT_SHARE_OF_PASS 0.05
#define SLOW_SECONDS 1e-3

enum {
    /* A job cannot be interrupted, so one tenant's slow jobs must leave a thread to the others. */
    THREADS_PER_TENANT = 2,
    THREADS_PER_LANE = THREADS_PER_TENANT + 1,
    LANES = 2,
    SLOW_NICENESS = 10,
};

typedef TAILQ_HEAD(, MaskJob) Jobs;

/* One tenant's part of one lane. */
typedef struct Account {
    Jobs queued;
    size_t running_count;
    double seconds; /* Its jobs' processor time is added to this as they end. */
    TAILQ_ENTRY(Account) link;
} Account;

/* A tenant lasts as long as it has enrolled jobs. */
typedef struct MaskTenant {
    uint64_t id;
    size_t job_count;
    Account accounts[LANES];
} MaskTenant;

typedef struct {
    Masker *masker;
    TAILQ_HEAD(, Account) waiting; /* The accounts that have queued jobs. */

    /*
     * The most `seconds` that an account has had when one of its jobs began. An account that is
     * behind this is moved up to it, so that a tenant cannot save up while it is idle.
     */
    double clock;
    pthread_cond_t dispatched;
} Lane;

struct Masker {
    pthread_t threads[LANES * THREADS_PER_LANE];
    size_t thread_count;

    pthread_mutex_t mutex; /* For the rest, and for the masker's part of each job. */
    Lane lanes[LANES];     /* By `is_slow`. */
    void *tenants;         /* A tree, by id. */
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

static Account *account_of(const MaskJob *job)
{
    return &job->tenant->accounts[job->is_slow];
}

static void enqueue(Masker *masker, MaskJob *job)
{
    Lane *lane = &masker->lanes[job->is_slow];
    Account *account = account_of(job);

    if (TAILQ_EMPTY(&account->queued)) {
        TAILQ_INSERT_TAIL(&lane->waiting, account, link);
    }
    TAILQ_INSERT_TAIL(&account->queued, job, link);
    account->seconds = fmax(account->seconds, lane->clock);
}

static void dequeue(Masker *masker, MaskJob *job)
{
    Account *account = account_of(job);

    TAILQ_REMOVE(&account->queued, job, link);
    if (TAILQ_EMPTY(&account->queued)) {
        TAILQ_REMOVE(&masker->lanes[job->is_slow].waiting, account, link);
    }
}

/* This is NULL if no job may begin now. */
static MaskJob *choose_job(const Lane *lane)
{
    const Account *chosen = NULL;
    const Account *account = NULL;

    TAILQ_FOREACH (account, &lane->waiting, link) {
        if (account->running_count < THREADS_PER_TENANT &&
            (chosen == NULL || account->seconds < chosen->seconds)) {
            chosen = account;
        }
    }
    return chosen != NULL ? TAILQ_FIRST(&chosen->queued) : NULL;
}

/* This lets go of the mutex while the job runs. */
static void run_job(Lane *lane, MaskJob *job)
{
    Masker *masker = lane->masker;
    Account *account = account_of(job);

    dequeue(masker, job);
    job->state = JOB_RUNNING;
    account->running_count++;
    lane->clock = fmax(lane->clock, account->seconds);
    pthread_mutex_unlock(&masker->mutex);

    double start = system_thread_seconds();
    job->status = job->run(job);
    double seconds = system_thread_seconds() - start;

    pthread_mutex_lock(&masker->mutex);
    account->running_count--;
    account->seconds += seconds;
    finish(masker, job, seconds > SLOW_SECONDS);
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
        MaskJob *job = choose_job(lane);

        if (job == NULL) {
            pthread_cond_wait(&lane->dispatched, &masker->mutex);
        } else {
            run_job(lane, job);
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
        TAILQ_INIT(&lane->waiting);
        pthread_cond_init(&lane->dispatched, NULL);
    }
    return success();
}

static Status start_threads(Masker *masker)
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

static int compare_tenants(const void *first, const void *second)
{
    return compare_ids(((const MaskTenant *)first)->id, ((const MaskTenant *)second)->id);
}

/* This is NULL if there is no memory. */
static MaskTenant *add_tenant(Masker *masker, uint64_t id)
{
    MaskTenant *tenant = calloc(1, sizeof *tenant);
    if (tenant == NULL) {
        return NULL;
    }

    tenant->id = id;
    for (Account *account = tenant->accounts; account < tenant->accounts + LANES; account++) {
        TAILQ_INIT(&account->queued);
    }
    if (tsearch(tenant, &masker->tenants, compare_tenants) == NULL) {
        free(tenant);
        return NULL;
    }
    return tenant;
}

static void leave_tenant(Masker *masker, MaskJob *job)
{
    if (job->tenant != NULL && --job->tenant->job_count == 0) {
        tdelete(job->tenant, &masker->tenants, compare_tenants);
        free(job->tenant);
    }
    job->tenant = NULL;
}

Status masker_enroll(Masker *masker, MaskJob *job, uint64_t tenant)
{
    TRY(start_threads(masker));

    pthread_mutex_lock(&masker->mutex);
    leave_tenant(masker, job);
    MaskTenant *found = tree_find(&masker->tenants, &(MaskTenant){tenant}, compare_tenants);
    job->tenant = found != NULL ? found : add_tenant(masker, tenant);
    if (job->tenant != NULL) {
        job->tenant->job_count++;
    }
    pthread_mutex_unlock(&masker->mutex);

    return job->tenant != NULL ? success() : out_of_memory("a constraint");
}

void masker_submit(Masker *masker, MaskJob *job)
{
    pthread_mutex_lock(&masker->mutex);
    job->state = JOB_QUEUED;
    job->round = masker->round;
    masker->awaited += !job->is_slow;
    enqueue(masker, job);
    pthread_mutex_unlock(&masker->mutex);
}

void masker_dispatch(Masker *masker)
{
    pthread_mutex_lock(&masker->mutex);
    for (Lane *lane = masker->lanes; lane < masker->lanes + LANES; lane++) {
        if (!TAILQ_EMPTY(&lane->waiting)) {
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
        dequeue(masker, job);
    }
    job->state = job->state == JOB_RUNNING ? JOB_ABANDONED : JOB_IDLE;
    pthread_mutex_unlock(&masker->mutex);
}

void masker_forget(Masker *masker, MaskJob *job)
{
    pthread_mutex_lock(&masker->mutex);
    while (job->state != JOB_IDLE) {
        pthread_cond_wait(&masker->finished, &masker->mutex);
    }
    leave_tenant(masker, job);
    pthread_mutex_unlock(&masker->mutex);
}
