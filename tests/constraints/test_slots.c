/* The slots for compiles are divided among tenants. */
#include <semaphore.h>

#include "common/cancellation.h"
#include "common/sizes.h"
#include "tests/harness/suite.h"
#include "worker/constraints/xgrammar/slots.h"

static Status has_gone(void *context)
{
    (void)context;
    return failure(STATUS_CANCELLED, "the caller has gone");
}

/* The slots that the tenant gets without waiting. */
static size_t take_all(SlotPool *pool, const char *tenant, Slot *slots)
{
    size_t count = 0;

    cancellation_set((Cancellation){has_gone});
    while (!failed(slot_take(pool, tenant, &slots[count]))) {
        count++;
    }
    cancellation_set((Cancellation){0});
    return count;
}

START_TEST(a_tenant_leaves_slots_to_the_next)
{
    SlotPool pool = SLOT_POOL(pool, 8);
    Slot slots[8 + 1];

    ck_assert_uint_eq(take_all(&pool, "a", slots), 4);
    ck_assert_uint_eq(take_all(&pool, "b", slots + 4), 2);
    ck_assert_uint_eq(take_all(&pool, "c", slots + 6), 1);
    ck_assert_uint_eq(take_all(&pool, "d", slots + 7), 1);
    ck_assert_uint_eq(take_all(&pool, "e", slots + 8), 0);

    for (size_t index = 0; index < 8; index++) {
        slot_give_back(&pool, &slots[index]);
    }
    ck_assert_uint_eq(take_all(&pool, "e", slots), 4);
}
END_TEST

static SlotPool single = SLOT_POOL(single, 1);
static sem_t is_waiting;
static char order[8];

/* The pool asks this only of a caller that is in its line. */
static Status note_waiting(void *context)
{
    bool *has_told = context;

    if (!*has_told) {
        sem_post(&is_waiting);
    }
    *has_told = true;
    return success();
}

static void *use_slot(void *tenant)
{
    bool has_told = false;
    Slot slot;

    cancellation_set((Cancellation){note_waiting, &has_told});
    EXPECT_OK(slot_take(&single, tenant, &slot));
    order[strlen(order)] = *(const char *)tenant;
    slot_give_back(&single, &slot);
    return NULL;
}

START_TEST(waiting_tenants_take_turns)
{
    static char tenants[][2] = {"a", "a", "a", "b", "b", "c"};
    pthread_t threads[COUNT_OF(tenants)];
    Slot slot;

    sem_init(&is_waiting, 0, 0);
    EXPECT_OK(slot_take(&single, "a", &slot));
    for (size_t index = 0; index < COUNT_OF(threads); index++) {
        ck_assert_int_eq(pthread_create(&threads[index], NULL, use_slot, tenants[index]), 0);
        sem_wait(&is_waiting);
    }

    slot_give_back(&single, &slot);
    for (size_t index = 0; index < COUNT_OF(threads); index++) {
        pthread_join(threads[index], NULL);
    }
    ck_assert_str_eq(order, "bcabaa");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_tenant_leaves_slots_to_the_next);
    tcase_add_test(tests, waiting_tenants_take_turns);
}
