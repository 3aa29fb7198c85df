#include "common/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "common/arithmetic.h"
#include "common/sizes.h"
#include "common/system.h"

enum {
    SPINS_PER_YIELD = 256
};

/* Long enough to bridge the serial parts of a pass and the gap between two decode steps. */
#define SPIN_SECONDS 300e-6

/* One thread of the pool. Member 0 is the caller of pool_run, and has no `thread`. */
typedef struct {
    /* The member's remaining share of this run is the last `unclaimed` tasks before `end`. */
    alignas(CACHE_LINE) atomic_size_t unclaimed;
    size_t end;

    Pool *pool;
    size_t number;
    pthread_t thread;
} Member;

struct Pool {
    /* The current run cannot end during a task, so whoever has claimed one may read these. */
    alignas(CACHE_LINE) PoolTask task;
    void *context;
    Member *members;
    size_t member_count;

    alignas(CACHE_LINE) atomic_size_t unfinished;

    alignas(CACHE_LINE) atomic_size_t sleepers;
    atomic_bool stopping;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    size_t started_count;
};

/* Yields now and then, because the thread that we wait for may need this processor. */
static void spin(size_t round)
{
    if (round % SPINS_PER_YIELD == 0) {
        sched_yield();
        return;
    }
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static size_t run_share(const Pool *pool, Member *owner, size_t thread)
{
    size_t unclaimed = atomic_load(&owner->unclaimed);
    size_t finished = 0;

    while (unclaimed > 0) {
        if (atomic_compare_exchange_weak(&owner->unclaimed, &unclaimed, unclaimed - 1)) {
            pool->task(pool->context, owner->end - unclaimed, thread);
            finished++;
            unclaimed--;
        }
    }
    return finished;
}

static void run_tasks(Pool *pool, size_t thread)
{
    size_t finished = 0;

    for (size_t offset = 0; offset < pool->member_count; offset++) {
        finished += run_share(pool, &pool->members[(thread + offset) % pool->member_count], thread);
    }
    if (finished > 0) {
        atomic_fetch_sub(&pool->unfinished, finished);
    }
}

static bool needs_attention(const Member *member)
{
    return atomic_load(&member->unclaimed) > 0 || atomic_load(&member->pool->stopping);
}

static void wait_for_tasks(const Member *member)
{
    Pool *pool = member->pool;
    double deadline = system_seconds() + SPIN_SECONDS;

    for (size_t round = 1; !needs_attention(member); round++) {
        if (round % SPINS_PER_YIELD != 0 || system_seconds() < deadline) {
            spin(round);
            continue;
        }

        pthread_mutex_lock(&pool->mutex);
        atomic_fetch_add(&pool->sleepers, 1);
        if (!needs_attention(member)) {
            pthread_cond_wait(&pool->wake, &pool->mutex);
        }
        atomic_fetch_sub(&pool->sleepers, 1);
        pthread_mutex_unlock(&pool->mutex);
        return;
    }
}

static void *helper_main(void *argument)
{
    const Member *member = argument;

    use_default_arithmetic();

    while (!atomic_load(&member->pool->stopping)) {
        wait_for_tasks(member);
        run_tasks(member->pool, member->number);
    }
    return NULL;
}

static void wake_sleepers(Pool *pool)
{
    if (atomic_load(&pool->sleepers) > 0) {
        pthread_mutex_lock(&pool->mutex);
        pthread_cond_broadcast(&pool->wake);
        pthread_mutex_unlock(&pool->mutex);
    }
}

size_t pool_share_start(const Pool *pool, size_t task_count, size_t thread)
{
    return divide_up(task_count * thread, pool->member_count);
}

void pool_run(Pool *pool, size_t task_count, PoolTask task, void *context)
{
    if (task_count == 1) {
        task(context, 0, 0);
        return;
    }

    pool->task = task;
    pool->context = context;
    atomic_store(&pool->unfinished, task_count);

    for (size_t number = 0, first = 0; number < pool->member_count; number++) {
        Member *member = &pool->members[number];
        size_t end = pool_share_start(pool, task_count, number + 1);

        member->end = end;
        atomic_store(&member->unclaimed, end - first);
        first = end;
    }

    wake_sleepers(pool);

    run_tasks(pool, 0);
    for (size_t round = 1; atomic_load(&pool->unfinished) > 0; round++) {
        spin(round);
    }
}

Status pool_create(size_t thread_count, Pool **created)
{
    Pool *pool = aligned_alloc(CACHE_LINE, sizeof *pool);
    Member *members = aligned_alloc(CACHE_LINE, thread_count * sizeof *members);
    if (pool == NULL || members == NULL) {
        free(pool);
        free(members);
        return out_of_memory("the thread pool");
    }

    memset(pool, 0, sizeof *pool);
    pool->members = members;
    pool->member_count = thread_count;
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->wake, NULL);

    for (size_t number = 0; number < thread_count; number++) {
        members[number] = (Member){.pool = pool, .number = number};
    }
    for (size_t number = 1; number < thread_count; number++) {
        int error = pthread_create(&members[number].thread, NULL, helper_main, &members[number]);
        if (error != 0) {
            pool_destroy(pool);
            return status_from_errno(error, "starting a compute thread");
        }
        pool->started_count++;
    }

    *created = pool;
    return success();
}

void pool_destroy(Pool *pool)
{
    if (pool == NULL) {
        return;
    }

    atomic_store(&pool->stopping, true);
    wake_sleepers(pool);
    for (size_t number = 1; number <= pool->started_count; number++) {
        pthread_join(pool->members[number].thread, NULL);
    }

    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->mutex);
    free(pool->members);
    free(pool);
}
