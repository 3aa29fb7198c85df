/* The arena on host memory: what fits gets a place, and keeps its bytes wherever it moves. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "tests/harness/suite.h"
#include "worker/weights/arena.h"

enum {
    UNIT = DEVICE_ALIGNMENT,
    UNITS = 256,
    TENANTS = 48,
    ROUNDS = 3000,
};

typedef struct {
    ArenaBlock block;
    char *told; /* Where it was last told that it is. */
    uint32_t seed;
} Tenant;

static Backend *backend;
static Arena *arena;
static Tenant tenants[TENANTS];
static size_t failing_copies;

static Status copy(Backend *unused, void *target, const void *source, size_t size)
{
    (void)unused;
    if ((char *)target < (char *)source + size && (char *)source < (char *)target + size) {
        ck_abort_msg("a copy overlaps itself");
    }

    if (failing_copies > 0) {
        failing_copies--;
        memset(target, 0xFF, size);
        return failure(STATUS_INTERNAL, "the copy failed");
    }
    memcpy(target, source, size);
    return success();
}

static void set_up(void)
{
    EXPECT_OK(backend_create("cpu", 1, &backend));
    backend->copy = copy;
    EXPECT_OK(arena_create(backend, (size_t)UNITS * UNIT, &arena));
}

static void tear_down(void)
{
    for (size_t index = 0; index < TENANTS; index++) {
        arena_give_back(arena, &tenants[index].block);
    }
    arena_destroy(arena);
    backend->destroy(backend);
}

static Status note_move(ArenaBlock *block)
{
    ((Tenant *)block)->told = block->data;
    return success();
}

static Status move_in(Tenant *tenant, size_t units)
{
    *tenant = (Tenant){{.size = units * UNIT, .on_move = note_move}};
    TRY(arena_take(arena, &tenant->block));

    uint32_t *words = (uint32_t *)(tenant->told = tenant->block.data);
    tenant->seed = (uint32_t)random_below(UINT32_MAX);
    for (uint32_t index = 0; words != NULL && index < units * UNIT / sizeof *words; index++) {
        words[index] = tenant->seed + index;
    }
    return success();
}

/* Each word is unique, so this also finds two blocks that overlap. */
static void expect_intact(const Tenant *tenant)
{
    const uint32_t *words = (const uint32_t *)tenant->block.data;
    bool is_intact = tenant->told == tenant->block.data && (uintptr_t)words % UNIT == 0;

    for (uint32_t index = 0; index < tenant->block.size / sizeof *words; index++) {
        is_intact &= words[index] == tenant->seed + index;
    }
    if (!is_intact) {
        ck_abort_msg("a block has lost its bytes");
    }
}

static size_t free_units(void)
{
    size_t units = UNITS;

    for (const Tenant *tenant = tenants; tenant < tenants + TENANTS; tenant++) {
        units -= tenant->block.data != NULL ? tenant->block.size / UNIT : 0;
    }
    return units;
}

/* A quarter of the requests are for all that is free. The first `staying` tenants never leave. */
static void come_or_go(size_t staying)
{
    Tenant *tenant = &tenants[staying + random_below(TENANTS - staying)];
    size_t available = free_units();
    size_t units = random_below(4) == 0 ? larger(available, 1) : 1 + random_below(40);

    if (tenant->block.data != NULL) {
        expect_intact(tenant);
        arena_give_back(arena, &tenant->block);
        return;
    }

    EXPECT_OK(move_in(tenant, units));
    if ((tenant->block.data != NULL) != (units <= available)) {
        ck_abort_msg("%zu units were asked for, and %zu were free", units, available);
    }
}

/* With gaps between them, as pinned and held adapters come to lie. */
static void scatter(size_t count)
{
    for (size_t index = 0; index < count; index++) {
        EXPECT_OK(move_in(&tenants[count + index], 1 + random_below(8)));
        EXPECT_OK(move_in(&tenants[index], 1 + random_below(20)));
    }
    for (size_t index = 0; index < count; index++) {
        arena_give_back(arena, &tenants[count + index].block);
    }
}

START_TEST(what_fits_gets_a_place_whatever_the_history)
{
    size_t staying = (size_t)_i;

    test_seed(100 + staying);
    scatter(staying);

    for (size_t round = 0; round < ROUNDS; round++) {
        come_or_go(staying);
    }
    for (size_t index = 0; index < staying; index++) {
        expect_intact(&tenants[index]);
    }
    ck_assert_uint_gt(arena_moved_bytes(arena), 0);
}
END_TEST

/* The units are 4 free, 100 used, 4 free, 10 used, 4 free, and 134 used. */
static void leave_three_gaps(void)
{
    static const size_t units[] = {4, 100, 4, 10, 4, 134};

    for (size_t index = 0; index < COUNT_OF(units); index++) {
        EXPECT_OK(move_in(&tenants[index], units[index]));
    }
    for (size_t index = 0; index < COUNT_OF(units); index += 2) {
        arena_give_back(arena, &tenants[index].block);
    }
}

START_TEST(no_more_moves_than_must)
{
    leave_three_gaps();
    EXPECT_OK(move_in(&tenants[0], 8));
    ck_assert_uint_eq(arena_moved_bytes(arena), (size_t)10 * UNIT);

    /* This one needs no move, so it does not wait for the pass. */
    arena_begin_pass(arena);
    EXPECT_OK(move_in(&tenants[2], 4));
    EXPECT_OK(arena_end_pass(arena));
    ck_assert_uint_eq(free_units(), 0);
}
END_TEST

START_TEST(a_copy_may_fail_once_but_not_twice)
{
    leave_three_gaps();
    failing_copies = 1;
    EXPECT_OK(move_in(&tenants[0], 8));
    expect_intact(&tenants[3]);

    arena_give_back(arena, &tenants[0].block);
    failing_copies = 2;
    EXPECT_FAILURE(move_in(&tenants[0], 12), STATUS_UNAVAILABLE, "the copy failed");
    arena_begin_pass(arena);
    EXPECT_FAILURE(arena_end_pass(arena), STATUS_UNAVAILABLE, "damaged");
}
END_TEST

static atomic_bool is_over;
static atomic_size_t passes;

static void *run_passes(void *tenant)
{
    while (!atomic_load(&is_over)) {
        arena_begin_pass(arena);
        sched_yield();
        expect_intact(tenant);
        EXPECT_OK(arena_end_pass(arena));
        atomic_fetch_add(&passes, 1);
    }
    return NULL;
}

/* The passes follow each other at once, so a move must be able to hold the next one back. */
START_TEST(nothing_moves_during_a_pass)
{
    for (size_t round = 0; round < 20; round++) {
        pthread_t thread;

        leave_three_gaps();
        atomic_store(&is_over, false);
        atomic_store(&passes, 0);
        ck_assert_int_eq(pthread_create(&thread, NULL, run_passes, &tenants[1]), 0);
        while (atomic_load(&passes) == 0) {
            sched_yield();
        }

        EXPECT_OK(move_in(&tenants[0], 12));
        atomic_store(&is_over, true);
        pthread_join(thread, NULL);
        for (size_t index = 0; index < TENANTS; index++) {
            arena_give_back(arena, &tenants[index].block);
        }
    }
    ck_assert_uint_eq(arena_moved_bytes(arena), (size_t)20 * 110 * UNIT);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, what_fits_gets_a_place_whatever_the_history, 0, 8);
    tcase_add_test(tests, no_more_moves_than_must);
    tcase_add_test(tests, a_copy_may_fail_once_but_not_twice);
    tcase_add_test(tests, nothing_moves_during_a_pass);
}
