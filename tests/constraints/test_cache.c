/* The cache that constraints share. */
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "common/cancellation.h"
#include "common/memory_tracker.h"
#include "common/sizes.h"
#include "tests/harness/suite.h"
#include "worker/constraints/cache.h"

/* Two values fit into the budget, and three do not. */
#define VALUE_SIZE MEBIBYTE
#define BUDGET (5 * VALUE_SIZE / 2)

/* How to make one value, which is a pointer to its recipe. */
typedef struct Recipe {
    uint8_t key;
    bool is_gated;
    StatusCode code;
    struct Recipe *needs; /* An essential value that this one holds. */

    CacheEntry *needed;
    atomic_size_t creations;
    atomic_size_t destructions;
} Recipe;

static Cache *cache;
static sem_t gate;
static sem_t arrived;

static Status create(void *context, void **value, size_t *size);

static void destroy(void *value)
{
    Recipe *recipe = value;

    recipe->destructions++;
    cache_release(recipe->needed);
}

static const CacheKind ordinary = {create, destroy};
static const CacheKind essential = {create, destroy, .is_essential = true};

static Status get(const CacheKind *kind, Recipe *recipe, CacheEntry **entry)
{
    return cache_get(cache, kind, &(Digest){{recipe->key}}, recipe, entry);
}

static Status create(void *context, void **value, size_t *size)
{
    Recipe *recipe = *value = context;

    ck_assert_ptr_null(memory_tracker_current());
    recipe->creations++;
    *size = VALUE_SIZE;
    if (recipe->is_gated) {
        sem_post(&arrived);
        sem_wait(&gate);
    }
    if (recipe->code != STATUS_OK) {
        return failure(recipe->code, "as ordered");
    }
    return recipe->needs != NULL ? get(&essential, recipe->needs, &recipe->needed) : success();
}

static Status use(Recipe *recipe)
{
    CacheEntry *entry = NULL;

    TRY(get(&ordinary, recipe, &entry));
    ck_assert_uint_eq(((Recipe *)cache_value(entry))->key, recipe->key);
    cache_release(entry);
    return success();
}

static Recipe recipes[4];

static void set_up(void)
{
    for (size_t index = 0; index < COUNT_OF(recipes); index++) {
        recipes[index] = (Recipe){(uint8_t)index};
    }
    sem_init(&gate, 0, 0);
    sem_init(&arrived, 0, 0);
    EXPECT_OK(cache_create(BUDGET, &cache));
}

static void tear_down(void)
{
    cache_destroy(cache);
    for (Recipe *recipe = recipes; recipe < recipes + COUNT_OF(recipes); recipe++) {
        ck_assert_uint_eq(recipe->destructions, recipe->code == STATUS_OK ? recipe->creations : 0);
    }
}

START_TEST(the_value_that_was_used_longest_ago_goes_first)
{
    static const size_t order[] = {0, 1, 0, 2, 0};

    for (size_t index = 0; index < COUNT_OF(order); index++) {
        EXPECT_OK(use(&recipes[order[index]]));
    }
    ck_assert_uint_eq(recipes[0].creations, 1);
    ck_assert_uint_eq(recipes[1].destructions, 1);
    ck_assert_uint_eq(recipes[2].destructions, 0);
}
END_TEST

START_TEST(held_values_stay_and_only_an_essential_one_passes_the_budget)
{
    CacheEntry *held[3] = {NULL};

    EXPECT_OK(get(&ordinary, &recipes[0], &held[0]));
    EXPECT_OK(get(&ordinary, &recipes[1], &held[1]));
    EXPECT_FAILURE(use(&recipes[2]), STATUS_RESOURCE_EXHAUSTED, "other requests");
    EXPECT_OK(get(&essential, &recipes[3], &held[2]));
    ck_assert_uint_eq(recipes[0].destructions + recipes[1].destructions, 0);

    for (size_t index = 0; index < COUNT_OF(held); index++) {
        cache_release(held[index]);
    }
    EXPECT_OK(use(&recipes[2]));
}
END_TEST

START_TEST(a_value_may_hold_another_and_fits_any_budget_if_it_is_alone)
{
    cache_destroy(cache);
    EXPECT_OK(cache_create(1, &cache));

    recipes[0].needs = &recipes[1];
    EXPECT_OK(use(&recipes[0]));
    EXPECT_OK(use(&recipes[2]));
    ck_assert_uint_eq(recipes[1].destructions, 1);
}
END_TEST

START_TEST(kinds_do_not_share_keys)
{
    CacheEntry *entry = NULL;

    EXPECT_OK(use(&recipes[0]));
    EXPECT_OK(get(&essential, &recipes[0], &entry));
    ck_assert_uint_eq(recipes[0].creations, 2);
    cache_release(entry);
}
END_TEST

START_TEST(only_a_failure_that_would_come_again_is_remembered)
{
    static const StatusCode codes[] = {STATUS_INVALID_ARGUMENT, STATUS_CANCELLED,
                                       STATUS_RESOURCE_EXHAUSTED};

    for (size_t index = 0; index < COUNT_OF(codes); index++) {
        recipes[index].code = codes[index];
        EXPECT_FAILURE(use(&recipes[index]), codes[index], "as ordered");
        EXPECT_FAILURE(use(&recipes[index]), codes[index], "as ordered");
        ck_assert_uint_eq(recipes[index].creations, index == 0 ? 1 : 2);
    }
}
END_TEST

START_TEST(the_callers_tracker_is_not_charged)
{
    MemoryTracker tracker = {0};

    memory_tracker_set(&tracker);
    EXPECT_OK(use(&recipes[0]));
    ck_assert_ptr_eq(memory_tracker_set(NULL), &tracker);
}
END_TEST

static void *use_on_thread(void *recipe)
{
    return failed(use(recipe)) ? NULL : recipe;
}

static Status has_gone(void *context)
{
    (void)context;
    return failure(STATUS_CANCELLED, "the caller has gone");
}

START_TEST(a_slow_value_is_made_once_and_holds_up_only_those_who_want_it)
{
    pthread_t threads[3];

    recipes[0].is_gated = true;
    for (size_t index = 0; index < COUNT_OF(threads); index++) {
        ck_assert_int_eq(pthread_create(&threads[index], NULL, use_on_thread, &recipes[0]), 0);
    }
    sem_wait(&arrived);

    EXPECT_OK(use(&recipes[1]));
    cancellation_set((Cancellation){has_gone});
    EXPECT_FAILURE(use(&recipes[0]), STATUS_CANCELLED, "has gone");

    sem_post(&gate);
    for (size_t index = 0; index < COUNT_OF(threads); index++) {
        void *result = NULL;

        pthread_join(threads[index], &result);
        ck_assert_ptr_nonnull(result);
    }
    ck_assert_uint_eq(recipes[0].creations, 1);
}
END_TEST

START_TEST(a_waiter_makes_the_value_if_the_first_caller_gives_up)
{
    static Recipe doomed = {.is_gated = true, .code = STATUS_CANCELLED};
    pthread_t first;
    pthread_t second;
    void *result = NULL;

    ck_assert_int_eq(pthread_create(&first, NULL, use_on_thread, &doomed), 0);
    sem_wait(&arrived);
    ck_assert_int_eq(pthread_create(&second, NULL, use_on_thread, &recipes[0]), 0);
    sem_post(&gate);

    pthread_join(first, &result);
    ck_assert_ptr_null(result);
    pthread_join(second, &result);
    ck_assert_ptr_nonnull(result);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, the_value_that_was_used_longest_ago_goes_first);
    tcase_add_test(tests, held_values_stay_and_only_an_essential_one_passes_the_budget);
    tcase_add_test(tests, a_value_may_hold_another_and_fits_any_budget_if_it_is_alone);
    tcase_add_test(tests, kinds_do_not_share_keys);
    tcase_add_test(tests, only_a_failure_that_would_come_again_is_remembered);
    tcase_add_test(tests, the_callers_tracker_is_not_charged);
    tcase_add_test(tests, a_slow_value_is_made_once_and_holds_up_only_those_who_want_it);
    tcase_add_test(tests, a_waiter_makes_the_value_if_the_first_caller_gives_up);
}
