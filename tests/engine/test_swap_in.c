/*
 * Loads and swap-ins through an arena. The CPU poses as a device with its own memory, which is
 * quick enough for long histories, and lets TSan watch the threads.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "kernels/cpu/layout.h"
#include "tests/harness/failing.h"
#include "tests/harness/random_model.h"
#include "tests/harness/rig.h"
#include "tests/harness/suite.h"
#include "worker/engine/adapters/swap_threads.h"

enum {
    ADAPTERS = 10,
    VOCAB_SIZE = 32,
    CALLERS = 3,
};

static const uint32_t tokens[] = {5, 17, 9};
static const EngineOptions options = {.kv_tokens = 512, .step_rows = 4, .step_tokens = 16};

static ModelData model;
static AdapterData adapters[ADAPTERS];
static size_t sizes[ADAPTERS];
static size_t largest;
static float expected[ADAPTERS][VOCAB_SIZE];

static Engine *engine;
static Loop *loop; /* Or NULL. */
static Status (*allocate_on_cpu)(Backend *, size_t, DeviceMemory *);
static atomic_size_t allocations;

static Status allocate(Backend *backend, size_t size, DeviceMemory *memory)
{
    atomic_fetch_add(&allocations, 1);
    return allocate_on_cpu(backend, size, memory);
}

static Status allocate_pinned(Backend *backend, size_t size, void **host)
{
    (void)backend;
    *host = malloc(size);
    return *host != NULL ? success() : out_of_memory("pinned memory");
}

static void release_pinned(Backend *backend, void *host)
{
    (void)backend;
    free(host);
}

static void open_device(size_t device_bytes, size_t host_bytes)
{
    EXPECT_OK(rig_open("cpu", 1, &model, &options, &engine));
    Backend *backend = engine_info(engine)->model.backend;

    allocate_on_cpu = backend->allocate;
    backend->allocate = allocate;
    backend->pack_matrix = layout_write_rows;
    backend->allocate_pinned = allocate_pinned;
    backend->release_pinned = release_pinned;
    backend->copy = backend->upload;

    EXPECT_OK(rig_set_adapter_memory(engine, device_bytes, host_bytes));
    atomic_store(&allocations, 0);
}

static Status run(Step *step)
{
    return loop != NULL ? loop_step(loop, step) : step_run(engine, step);
}

/* The sequence then holds the adapter. */
static Status start_sequence(uint64_t id, size_t index, float *logits)
{
    StepRow row = {id, adapter_handle(&adapters[index].digest), 0, tokens, COUNT_OF(tokens)};

    TRY(run(&(Step){"", .rows = &row, .row_count = 1, .logits = logits}));
    return row.status;
}

static void end_sequence(uint64_t id)
{
    EXPECT_OK(run(&(Step){"", .release = &id, .release_count = 1}));
}

static void expect_bits(const float *logits, size_t index)
{
    if (memcmp((const char *)logits, (const char *)expected[index], sizeof expected[index]) != 0) {
        ck_abort_msg("adapter %zu gives other logits", index);
    }
}

static void expect_works(uint64_t id, size_t index)
{
    float logits[VOCAB_SIZE];

    EXPECT_OK(start_sequence(id, index, logits));
    expect_bits(logits, index);
}

/* Half of the adapters have every kind of pointer. The plain CPU says what each must give. */
static void set_up(void)
{
    ModelConfig config = plain_config(VOCAB_SIZE / 2, 2, 1, 8);

    model = random_model(&config, DTYPE_BF16);
    EXPECT_OK(rig_open("cpu", 1, &model, &options, &engine));

    for (size_t index = 0; index < ADAPTERS; index++) {
        size_t before = engine_load(engine).adapter_bytes;

        adapters[index] = index % 2 ? random_adapter(&config) : random_lora(&config, 1 + 6 * index);
        for (size_t site = 0; site < adapters[index].site_count; site++) {
            IdList *ids = &adapters[index].updates[site].token_ids;
            Tensor *rows = &adapters[index].updates[site].token_rows;

            /* The first four are within this vocabulary. */
            rows->rows = ids->count = smaller(ids->count, 4);
        }
        EXPECT_OK(rig_load_adapter(engine, &adapters[index]));
        EXPECT_OK(start_sequence(0, index, expected[index]));
        sizes[index] = engine_load(engine).adapter_bytes - before;
        largest = larger(largest, sizes[index]);
    }
    rig_close(engine);
}

static void tear_down(void)
{
    rig_close(engine);
    loop = NULL;
}

typedef struct {
    bool is_loaded;
    bool is_pinned;
    bool is_held;
} Claims;

static size_t claimed_bytes(const Claims *claims)
{
    size_t bytes = 0;

    for (size_t index = 0; index < ADAPTERS; index++) {
        bytes += claims[index].is_pinned || claims[index].is_held ? sizes[index] : 0;
    }
    return bytes;
}

/* Takes an adapter one step on in its life, if the bytes allow that. */
static void advance(Claims *claims, size_t index, bool fits)
{
    const AdapterData *adapter = &adapters[index];

    if (claims->is_held) {
        expect_works(index, index);
        end_sequence(index);
        claims->is_held = false;
    } else if (claims->is_loaded && random_below(claims->is_pinned ? 2 : 6) == 0) {
        EXPECT_OK(rig_unload_adapter(engine, adapter));
        *claims = (Claims){0};
    } else if (claims->is_loaded && (fits || claims->is_pinned)) {
        if (!rig_is_resident(engine, adapter)) {
            EXPECT_OK(rig_swap_in(engine, adapter));
        }
        expect_works(index, index);
        claims->is_held = true;
    } else if (!claims->is_loaded && fits) {
        *claims = (Claims){.is_loaded = true, .is_pinned = random_below(4) == 0};
        EXPECT_OK((claims->is_pinned ? rig_load_adapter : rig_load_evictable)(engine, adapter));
        ck_assert(rig_is_resident(engine, adapter));
    }
}

START_TEST(what_the_budget_admits_is_in_the_arena_among_pins_and_holds)
{
    size_t budget = 3 * largest;
    size_t host_budget = (size_t)_i * 2 * largest;
    Claims claims[ADAPTERS] = {0};

    open_device(budget, host_budget);
    for (size_t round = 0; round < 800; round++) {
        size_t index = random_below(ADAPTERS);

        advance(&claims[index], index, claimed_bytes(claims) + sizes[index] <= budget);
        ck_assert_uint_le(engine_load(engine).host_image_bytes, host_budget);
    }

    Statistics done = engine_statistics(engine);
    ck_assert_uint_eq(atomic_load(&allocations), 0);
    ck_assert(done.adapter_moved_bytes > 0 && done.adapter_reloads > 10);
    ck_assert((done.adapter_host_reloads > 0) == (host_budget > 0));
}
END_TEST

static AdapterRead pack_again(void *context, const AdapterVersion *version)
{
    const AdapterData *adapter = adapters;
    (void)context;

    while (adapter_handle(&adapter->digest) != handle_of(version)) {
        adapter++;
    }
    return engine_pack_adapter(engine, adapter);
}

static SwapThreads *load_all_and_serve(void)
{
    SwapThreads *swap_threads = NULL;

    for (size_t index = 0; index < ADAPTERS; index++) {
        EXPECT_OK(rig_load_evictable(engine, &adapters[index]));
    }
    EXPECT_OK(loop_start(engine, &(LoopOptions){0}, &loop));
    EXPECT_OK(swap_threads_start(engine, loop, pack_again, NULL, &swap_threads));
    return swap_threads;
}

static void *call_in_turn(void *argument)
{
    size_t caller = *(size_t *)argument;

    for (size_t round = 0; round < 100; round++) {
        expect_works(caller, (caller + round * (2 * caller + 1)) % ADAPTERS);
        end_sequence(caller);
    }
    return NULL;
}

START_TEST(adapters_swap_in_and_move_beside_other_callers_passes)
{
    static const size_t host_slots[] = {0, CALLERS + 1, ADAPTERS};
    pthread_t threads[CALLERS];
    size_t numbers[CALLERS];

    /* Each caller holds one adapter at a time, so there is always room. */
    open_device(CALLERS * largest, host_slots[_i] * largest);
    SwapThreads *swap_threads = load_all_and_serve();

    for (size_t caller = 0; caller < CALLERS; caller++) {
        numbers[caller] = caller;
        ck_assert_int_eq(pthread_create(&threads[caller], NULL, call_in_turn, &numbers[caller]), 0);
    }
    for (size_t caller = 0; caller < CALLERS; caller++) {
        pthread_join(threads[caller], NULL);
    }
    swap_threads_stop(swap_threads);
    loop_stop(loop);

    Statistics done = engine_statistics(engine);
    ck_assert_uint_eq(atomic_load(&allocations), 0);
    ck_assert(done.adapter_moved_bytes > 0 && done.adapter_reloads > 0);
    if (host_slots[_i] == 0 || host_slots[_i] == ADAPTERS) {
        ck_assert_uint_eq(done.adapter_host_reloads, host_slots[_i] > 0 ? done.adapter_reloads : 0);
    }
}
END_TEST

/* The row keeps its old adapter until the new one has come, so for a moment both are resident. */
START_TEST(a_sequence_may_restart_with_another_adapter_in_a_full_arena)
{
    open_device(largest, ADAPTERS * largest);
    SwapThreads *swap_threads = load_all_and_serve();

    for (size_t round = 0; round < (size_t)2 * ADAPTERS; round++) {
        expect_works(0, round % ADAPTERS);
    }
    swap_threads_stop(swap_threads);
    loop_stop(loop);

    ck_assert_uint_gt(atomic_load(&allocations), 0);
    ck_assert_uint_le(engine_load(engine).adapter_bytes, largest);
}
END_TEST

START_TEST(a_load_during_a_swap_in_makes_no_second_copy)
{
    RigSwapIn swap_in;

    open_device(largest, largest);
    EXPECT_OK(rig_load_evictable(engine, &adapters[0]));
    EXPECT_OK(rig_evict(engine, &adapters[0]));

    EXPECT_OK(rig_begin_swap_in(engine, &adapters[0], &swap_in));
    EXPECT_OK(rig_load_evictable(engine, &adapters[0]));
    rig_copy_swap_in(&swap_in);
    EXPECT_OK(rig_end_swap_in(&swap_in));
    expect_works(0, 0);
    end_sequence(0);

    /* And an unload during the copy frees it afterwards. */
    EXPECT_OK(rig_evict(engine, &adapters[0]));
    EXPECT_OK(rig_begin_swap_in(engine, &adapters[0], &swap_in));
    EXPECT_OK(rig_unload_adapter(engine, &adapters[0]));
    rig_copy_swap_in(&swap_in);
    EXPECT_OK(rig_end_swap_in(&swap_in));
    ck_assert_uint_eq(engine_load(engine).adapter_bytes + engine_load(engine).host_images, 0);
    ck_assert_uint_eq(atomic_load(&allocations), 0);
}
END_TEST

/* Under ASan, a leak fails too. */
START_TEST(any_allocation_may_fail)
{
    const AdapterData *adapter = &adapters[1];
    bool was_hit = true;

    open_device(largest, (size_t)_i * largest);
    for (size_t number = 1; was_hit; number++) {
        fail_call(number);
        Status status = rig_load_evictable(engine, adapter);
        bool is_loaded = !failed(status);

        if (is_loaded) {
            EXPECT_OK(rig_evict(engine, adapter));
            status = rig_swap_in(engine, adapter);
        }
        was_hit = stop_failing();

        ck_assert(was_hit || !failed(status));
        ck_assert(rig_is_resident(engine, adapter) == !failed(status));
        if (!failed(status)) {
            expect_works(0, 1);
            end_sequence(0);
        }
        ck_assert(failed(rig_unload_adapter(engine, adapter)) == !is_loaded);
        ck_assert_uint_eq(engine_load(engine).adapter_bytes + engine_load(engine).host_images, 0);
    }
}
END_TEST

START_TEST(doras_norms_do_not_depend_on_the_number_of_threads)
{
    float logits[2][VOCAB_SIZE];

    for (size_t site = 0; site < adapters[2].site_count; site++) {
        ModuleUpdate *update = &adapters[2].updates[site];

        if (tensor_exists(&update->lora_b)) {
            update->magnitude = random_tensor(DTYPE_F32, 1, update->lora_b.rows, 2);
        }
    }
    for (size_t index = 0; index < 2; index++) {
        rig_close(index > 0 ? engine : NULL);
        EXPECT_OK(rig_open("cpu", 1 + 4 * index, &model, &options, &engine));
        EXPECT_OK(rig_load_adapter(engine, &adapters[2]));
        EXPECT_OK(start_sequence(0, 2, logits[index]));
    }
    ck_assert_mem_eq(logits[0], logits[1], sizeof logits[0]);
    ck_assert_mem_ne(logits[0], expected[2], sizeof logits[0]);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, what_the_budget_admits_is_in_the_arena_among_pins_and_holds, 0, 3);
    tcase_add_loop_test(tests, adapters_swap_in_and_move_beside_other_callers_passes, 0, 3);
    tcase_add_test(tests, a_sequence_may_restart_with_another_adapter_in_a_full_arena);
    tcase_add_test(tests, a_load_during_a_swap_in_makes_no_second_copy);
    tcase_add_loop_test(tests, any_allocation_may_fail, 0, 2);
    tcase_add_test(tests, doras_norms_do_not_depend_on_the_number_of_threads);
}
