#include "worker/engine/generation/grammar_workers.h"

#include <math.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/sizes.h"
#include "common/system.h"
#include "scheduler/tree.h"

/* A late mask costs its row a whole pass, but waiting delays all rows. These set the balance. */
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
    double seconds; /* The processor time of the account's finished jobs. */
    TAILQ_ENTRY(Account) link;
} Account;

/* A tenant lasts as long as it has enrolled jobs. */
typedef struct MaskTenant {
    uint64_t id;
    size_t job_count;
    Account accounts[LANES];
} MaskTenant;

typedef struct {
    GrammarWorkers *workers;
    TAILQ_HEAD(, Account) waiting; /* The accounts that have queued jobs. */

    /*
     * The most `seconds` that an account has had when one of its jobs began. An account that is
     * behind this is moved up to it, so that a tenant cannot save up while it is idle.
     */
    double clock;
    pthread_cond_t dispatched;
} Lane;

struct GrammarWorkers {
    pthread_t threads[LANES * THREADS_PER_LANE];
    size_t thread_count;

    /* The mutex guards the fields below, and the grammar workers' fields of each job. */
    pthread_mutex_t mutex;

    Lane lanes[LANES]; /* A job's `is_slow` is the index of its lane. */
    void *tenants;     /* A search tree of the tenants, by id. */
    Jobs done;
    pthread_cond_t finished;
    bool is_stopping;

    uint64_t round; /* Each call of grammar_workers_wait_briefly ends a round. */
    size_t awaited; /* This round's quick jobs that are not done. */
    void (*wake)(void *context);
    void *context;
};

/* Call this once when a job ends or is cancelled. Returns false if nobody was waiting for it. */
static bool stop_awaiting(GrammarWorkers *workers, const MaskJob *job)
{
    bool was_awaited = !job->is_slow && job->round == workers->round;

    workers->awaited -= was_awaited;
    return was_awaited;
}

static void finish(GrammarWorkers *workers, MaskJob *job, bool was_slow)
{
    if (job->state == JOB_ABANDONED) {
        job->state = JOB_IDLE;
        pthread_cond_broadcast(&workers->finished);
        return;
    }

    bool was_awaited = stop_awaiting(workers, job);
    job->is_slow = was_slow;
    job->state = JOB_DONE;
    TAILQ_INSERT_TAIL(&workers->done, job, link);

    if (workers->awaited == 0) {
        pthread_cond_broadcast(&workers->finished);
    }
    if (!was_awaited && workers->wake != NULL) {
        workers->wake(workers->context);
    }
}

static Account *account_of(const MaskJob *job)
{
    return &job->tenant->accounts[job->is_slow];
}

static void enqueue(GrammarWorkers *workers, MaskJob *job)
{
    Lane *lane = &workers->lanes[job->is_slow];
    Account *account = account_of(job);

    if (TAILQ_EMPTY(&account->queued)) {
        TAILQ_INSERT_TAIL(&lane->waiting, account, link);
    }
    TAILQ_INSERT_TAIL(&account->queued, job, link);
    account->seconds = fmax(account->seconds, lane->clock);
}

static void dequeue(GrammarWorkers *workers, MaskJob *job)
{
    Account *account = account_of(job);

    TAILQ_REMOVE(&account->queued, job, link);
    if (TAILQ_EMPTY(&account->queued)) {
        TAILQ_REMOVE(&workers->lanes[job->is_slow].waiting, account, link);
    }
}

/* Returns NULL if no job may begin now. */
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
    GrammarWorkers *workers = lane->workers;
    Account *account = account_of(job);

    dequeue(workers, job);
    job->state = JOB_RUNNING;
    account->running_count++;
    lane->clock = fmax(lane->clock, account->seconds);
    pthread_mutex_unlock(&workers->mutex);

    double start = system_thread_seconds();
    job->status = job->run(job);
    double seconds = system_thread_seconds() - start;

    pthread_mutex_lock(&workers->mutex);
    account->running_count--;
    account->seconds += seconds;
    finish(workers, job, seconds > SLOW_SECONDS);
}

static void *lane_main(void *argument)
{
    Lane *lane = argument;
    GrammarWorkers *workers = lane->workers;

    if (lane == &workers->lanes[true]) {
        setpriority(PRIO_PROCESS, (id_t)gettid(), SLOW_NICENESS);
    }

    pthread_mutex_lock(&workers->mutex);
    while (!workers->is_stopping) {
        MaskJob *job = choose_job(lane);

        if (job == NULL) {
            pthread_cond_wait(&lane->dispatched, &workers->mutex);
        } else {
            run_job(lane, job);
        }
    }
    pthread_mutex_unlock(&workers->mutex);
    return NULL;
}

Status grammar_workers_create(GrammarWorkers **created)
{
    GrammarWorkers *workers = *created = calloc(1, sizeof *workers);
    if (workers == NULL) {
        return out_of_memory("the masks' threads");
    }

    pthread_mutex_init(&workers->mutex, NULL);
    system_create_condition(&workers->finished);
    TAILQ_INIT(&workers->done);

    for (Lane *lane = workers->lanes; lane < workers->lanes + LANES; lane++) {
        lane->workers = workers;
        TAILQ_INIT(&lane->waiting);
        pthread_cond_init(&lane->dispatched, NULL);
    }
    return success();
}

static Status start_threads(GrammarWorkers *workers)
{
    for (; workers->thread_count < COUNT_OF(workers->threads); workers->thread_count++) {
        int error = pthread_create(&workers->threads[workers->thread_count], NULL, lane_main,
                                   &workers->lanes[workers->thread_count % LANES]);
        if (error != 0) {
            return status_from_errno(error, "starting a thread for masks");
        }
    }
    return success();
}

void grammar_workers_destroy(GrammarWorkers *workers)
{
    if (workers == NULL) {
        return;
    }

    pthread_mutex_lock(&workers->mutex);
    workers->is_stopping = true;
    for (Lane *lane = workers->lanes; lane < workers->lanes + LANES; lane++) {
        pthread_cond_broadcast(&lane->dispatched);
    }
    pthread_mutex_unlock(&workers->mutex);

    for (size_t index = 0; index < workers->thread_count; index++) {
        pthread_join(workers->threads[index], NULL);
    }
    free(workers);
}

void grammar_workers_on_late_job(GrammarWorkers *workers, void (*wake)(void *context),
                                 void *context)
{
    pthread_mutex_lock(&workers->mutex);
    workers->wake = wake;
    workers->context = context;
    pthread_mutex_unlock(&workers->mutex);
}

static int compare_tenants(const void *first, const void *second)
{
    return compare_ids(((const MaskTenant *)first)->id, ((const MaskTenant *)second)->id);
}

/* Returns NULL if there is no memory. */
static MaskTenant *add_tenant(GrammarWorkers *workers, uint64_t id)
{
    MaskTenant *tenant = calloc(1, sizeof *tenant);
    if (tenant == NULL) {
        return NULL;
    }

    tenant->id = id;
    for (Account *account = tenant->accounts; account < tenant->accounts + LANES; account++) {
        TAILQ_INIT(&account->queued);
    }
    if (tsearch(tenant, &workers->tenants, compare_tenants) == NULL) {
        free(tenant);
        return NULL;
    }
    return tenant;
}

static void leave_tenant(GrammarWorkers *workers, MaskJob *job)
{
    if (job->tenant != NULL && --job->tenant->job_count == 0) {
        tdelete(job->tenant, &workers->tenants, compare_tenants);
        free(job->tenant);
    }
    job->tenant = NULL;
}

Status grammar_workers_enroll(GrammarWorkers *workers, MaskJob *job, uint64_t tenant)
{
    TRY(start_threads(workers));

    pthread_mutex_lock(&workers->mutex);
    leave_tenant(workers, job);
    MaskTenant *found = tree_find(&workers->tenants, &(MaskTenant){tenant}, compare_tenants);
    job->tenant = found != NULL ? found : add_tenant(workers, tenant);
    if (job->tenant != NULL) {
        job->tenant->job_count++;
    }
    pthread_mutex_unlock(&workers->mutex);

    return job->tenant != NULL ? success() : out_of_memory("a constraint");
}

void grammar_workers_submit(GrammarWorkers *workers, MaskJob *job)
{
    pthread_mutex_lock(&workers->mutex);
    job->state = JOB_QUEUED;
    job->round = workers->round;
    workers->awaited += !job->is_slow;
    enqueue(workers, job);
    pthread_mutex_unlock(&workers->mutex);
}

void grammar_workers_dispatch(GrammarWorkers *workers)
{
    pthread_mutex_lock(&workers->mutex);
    for (Lane *lane = workers->lanes; lane < workers->lanes + LANES; lane++) {
        if (!TAILQ_EMPTY(&lane->waiting)) {
            pthread_cond_broadcast(&lane->dispatched);
        }
    }
    pthread_mutex_unlock(&workers->mutex);
}

void grammar_workers_wait_briefly(GrammarWorkers *workers, double pass_seconds)
{
    pthread_mutex_lock(&workers->mutex);
    double deadline = system_seconds() + WAIT_SECONDS + WAIT_SHARE_OF_PASS * pass_seconds +
                      WAIT_SECONDS_PER_JOB * (double)workers->awaited;

    while (workers->awaited > 0 && system_seconds() < deadline) {
        system_wait_until(&workers->finished, &workers->mutex, deadline);
    }
    workers->awaited = 0;
    workers->round++;
    pthread_mutex_unlock(&workers->mutex);
}

void grammar_workers_wait_for_any(GrammarWorkers *workers)
{
    pthread_mutex_lock(&workers->mutex);
    while (TAILQ_EMPTY(&workers->done)) {
        pthread_cond_wait(&workers->finished, &workers->mutex);
    }
    pthread_mutex_unlock(&workers->mutex);
}

MaskJob *grammar_workers_take(GrammarWorkers *workers)
{
    pthread_mutex_lock(&workers->mutex);
    MaskJob *job = TAILQ_FIRST(&workers->done);
    if (job != NULL) {
        TAILQ_REMOVE(&workers->done, job, link);
        job->state = JOB_IDLE;
    }
    pthread_mutex_unlock(&workers->mutex);
    return job;
}

void grammar_workers_cancel(GrammarWorkers *workers, MaskJob *job)
{
    pthread_mutex_lock(&workers->mutex);
    if (job->state == JOB_DONE) {
        TAILQ_REMOVE(&workers->done, job, link);
    } else {
        stop_awaiting(workers, job);
    }
    if (job->state == JOB_QUEUED) {
        dequeue(workers, job);
    }
    job->state = job->state == JOB_RUNNING ? JOB_ABANDONED : JOB_IDLE;
    pthread_mutex_unlock(&workers->mutex);
}

void grammar_workers_forget(GrammarWorkers *workers, MaskJob *job)
{
    pthread_mutex_lock(&workers->mutex);
    while (job->state != JOB_IDLE) {
        pthread_cond_wait(&workers->finished, &workers->mutex);
    }
    leave_tenant(workers, job);
    pthread_mutex_unlock(&workers->mutex);
}
