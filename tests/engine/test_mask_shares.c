/* Masks' threads are divided among tenants by processor time, which these jobs only pretend to use.
 */
#include <math.h>
#include <semaphore.h>

#include "common/sizes.h"
#include "tests/harness/suite.h"
#include "worker/engine/generation/grammar_workers.h"

enum {
    THREADS_PER_LANE = 3,
    FIRST_BLOCKER = 100, /* The tenants from this one on only occupy threads. */
};

typedef struct {
    MaskJob job;
    uint64_t tenant;
    double seconds;
    sem_t *gate; /* If it has one, the job waits there. */
} Job;

static GrammarWorkers *workers;
static Job jobs[128];
static size_t job_count;
static size_t taken_count;
static const Job *order[COUNT_OF(jobs)];
static size_t run_count;

static sem_t arrived;
static sem_t gates[THREADS_PER_LANE];
static _Thread_local double thread_seconds;

double fake_thread_seconds(void) __asm__("__wrap_system_thread_seconds");

double fake_thread_seconds(void)
{
    return thread_seconds;
}

static Status run(MaskJob *mask_job)
{
    const Job *job = (const Job *)mask_job;

    if (job->gate != NULL) {
        sem_post(&arrived);
        sem_wait(job->gate);
    } else {
        order[run_count++] = job;
    }
    thread_seconds += job->seconds;
    return success();
}

static void submit(bool is_slow, size_t count, Job model)
{
    for (size_t index = 0; index < count; index++) {
        Job *job = &jobs[job_count++];

        *job = model;
        job->job = (MaskJob){run, .is_slow = is_slow};
        EXPECT_OK(grammar_workers_enroll(workers, &job->job, job->tenant));
        grammar_workers_submit(workers, &job->job);
    }
    grammar_workers_dispatch(workers);
    grammar_workers_wait_briefly(workers, 0);
}

static void take(size_t count)
{
    for (size_t index = 0; index < count; index++) {
        grammar_workers_wait_for_any(workers);
        ck_assert_ptr_nonnull(grammar_workers_take(workers));
    }
    taken_count += count;
}

static void block_thread(bool is_slow, size_t index)
{
    submit(is_slow, 1, (Job){.tenant = FIRST_BLOCKER + index, .gate = &gates[index]});
    sem_wait(&arrived);
}

static void block_all_threads(bool is_slow)
{
    for (size_t index = 0; index < THREADS_PER_LANE; index++) {
        block_thread(is_slow, index);
    }
}

/* One thread runs all the queued jobs, so that they have an order. */
static void run_on_one_thread(size_t count)
{
    run_count = 0;
    sem_post(&gates[0]);
    take(count + 1);
}

static void set_up(void)
{
    job_count = taken_count = run_count = 0;
    sem_init(&arrived, 0, 0);
    for (size_t index = 0; index < COUNT_OF(gates); index++) {
        sem_init(&gates[index], 0, 0);
    }
    EXPECT_OK(grammar_workers_create(&workers));
}

static void tear_down(void)
{
    for (Job *job = jobs; job < jobs + job_count; job++) {
        if (job->gate != NULL) {
            sem_post(job->gate);
        }
    }
    take(job_count - taken_count);
    for (Job *job = jobs; job < jobs + job_count; job++) {
        grammar_workers_forget(workers, &job->job);
    }
    grammar_workers_destroy(workers);
}

static void expect_equal_times_throughout(double tolerance)
{
    double seconds[2] = {0};

    for (size_t index = 0; index < run_count; index++) {
        seconds[order[index]->tenant] += order[index]->seconds;
        ck_assert_double_le(fabs(seconds[0] - seconds[1]), tolerance);
    }
}

START_TEST(tenants_get_equal_time_whatever_their_jobs_cost)
{
    block_all_threads(_i);
    submit(_i, 8, (Job){.tenant = 0, .seconds = 8});
    submit(_i, 64, (Job){.tenant = 1, .seconds = 1});

    run_on_one_thread(8 + 64);
    expect_equal_times_throughout(8);
}
END_TEST

START_TEST(a_tenant_does_not_pay_for_time_that_nobody_else_wanted)
{
    block_all_threads(_i);
    submit(_i, 32, (Job){.tenant = 0, .seconds = 1});
    run_on_one_thread(32);

    block_thread(_i, 0);
    submit(_i, 16, (Job){.tenant = 1, .seconds = 1});
    submit(_i, 16, (Job){.tenant = 0, .seconds = 1});
    run_on_one_thread(16 + 16);
    expect_equal_times_throughout(2);
}
END_TEST

START_TEST(one_tenants_stuck_jobs_leave_a_thread_to_the_others)
{
    submit(_i, 16, (Job){.tenant = 0, .gate = &gates[0]});
    sem_wait(&arrived);
    sem_wait(&arrived);

    submit(_i, 4, (Job){.tenant = 1});
    take(4);
    ck_assert_uint_eq(run_count, 4);
}
END_TEST

/* Each test runs in the quick lane and in the slow one. */
void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, tenants_get_equal_time_whatever_their_jobs_cost, 0, 2);
    tcase_add_loop_test(tests, a_tenant_does_not_pay_for_time_that_nobody_else_wanted, 0, 2);
    tcase_add_loop_test(tests, one_tenants_stuck_jobs_leave_a_thread_to_the_others, 0, 2);
}
