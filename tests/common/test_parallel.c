#include <pthread.h>

#include "common/parallel.h"
#include "common/sizes.h"
#include "common/system.h"
#include "tests/harness/suite.h"

enum {
    TASKS = 200,
    THREADS = 4
};

static int runs[TASKS];
static pthread_barrier_t barrier;

/* The first tasks wait for each other, so they end only if each has a thread of its own. */
static Status count_run(void *context, size_t index)
{
    if (index < *(const size_t *)context) {
        pthread_barrier_wait(&barrier);
    }
    runs[index]++;
    return success();
}

START_TEST(each_task_runs_once_and_the_threads_run_together)
{
    size_t threads = (size_t)_i;

    memset(runs, 0, sizeof runs);
    pthread_barrier_init(&barrier, NULL, (unsigned)threads);
    EXPECT_OK(parallel_run(threads, 0, count_run, &threads));
    EXPECT_OK(parallel_run(threads, TASKS, count_run, &threads));
    pthread_barrier_destroy(&barrier);

    for (size_t index = 0; index < TASKS; index++) {
        ck_assert_int_eq(runs[index], 1);
    }
}
END_TEST

/* The task whose index is in `context` fails after the others. */
static Status fail_together(void *context, size_t index)
{
    runs[index]++;
    pthread_barrier_wait(&barrier);
    if (index == *(const size_t *)context) {
        system_sleep(0.005);
    }
    return failure(STATUS_INTERNAL, "task %zu", index);
}

START_TEST(the_lowest_failure_is_returned_and_no_more_tasks_start)
{
    size_t slowest = (size_t)_i;

    memset(runs, 0, sizeof runs);
    pthread_barrier_init(&barrier, NULL, THREADS);
    EXPECT_FAILURE(parallel_run(THREADS, TASKS, fail_together, &slowest), STATUS_INTERNAL,
                   "task 0");
    pthread_barrier_destroy(&barrier);

    for (size_t index = 0; index < TASKS; index++) {
        ck_assert_int_eq(runs[index], index < THREADS);
    }
}
END_TEST

START_TEST(little_work_gets_few_threads)
{
    ck_assert_uint_eq(parallel_threads_for(0, 16), 1);
    ck_assert_uint_eq(parallel_threads_for(3 * MEBIBYTE, 16), 3);
    ck_assert_uint_eq(parallel_threads_for(84 * MEBIBYTE, 16), 16);
    ck_assert_uint_eq(parallel_threads_for(SIZE_MAX, 192), 32);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, each_task_runs_once_and_the_threads_run_together, 1, THREADS + 1);
    tcase_add_loop_test(tests, the_lowest_failure_is_returned_and_no_more_tasks_start, 0, THREADS);
    tcase_add_test(tests, little_work_gets_few_threads);
}
