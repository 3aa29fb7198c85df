/* Adapters' images on the emulated GPU: the driver calls of a load, an eviction and a swap-in. */
#include <math.h>
#include <pthread.h>

#include "tests/emulation/emulation.h"
#include "tests/harness/random_model.h"
#include "tests/harness/rig.h"
#include "tests/harness/suite.h"
#include "worker/engine/step.h"

enum {
    ADAPTERS = 4, /* The last is larger than the others, which have one size. */
    LARGE = ADAPTERS - 1,
    PROMPT = 3,
    VOCAB_SIZE = 128,
};

typedef struct {
    float values[VOCAB_SIZE];
} Logits;

static const uint32_t tokens[PROMPT + 1] = {5, 17, 99, 3};
static const EngineOptions options = {.kv_tokens = 256, .step_rows = 2, .step_tokens = 16};

static ModelData model;
static AdapterData adapters[ADAPTERS];
static size_t sizes[ADAPTERS];
static Engine *engine;

static void open_model(DType dtype, const char *kv_dtype)
{
    ModelConfig config = plain_config(VOCAB_SIZE / 2, 2, 1, 64);
    EngineOptions chosen = options;

    config.layer_count = 1;
    chosen.kv_dtype = kv_dtype;
    model = random_model(&config, dtype);
    EXPECT_OK(rig_open("cuda", 0, &model, &chosen, &engine));
}

/* The budgets are counted in small adapters. The ranks are odd, so that there is padding. */
static void open_with_room(size_t on_device, size_t on_host)
{
    open_model(DTYPE_BF16, NULL);

    for (size_t index = 0; index < ADAPTERS; index++) {
        adapters[index] = random_lora(&model.config, index == LARGE ? 9 : 5);
        EXPECT_OK(rig_load_adapter(engine, &adapters[index]));
        sizes[index] = engine_load(engine).adapter_bytes;
        EXPECT_OK(rig_unload_adapter(engine, &adapters[index]));
    }
    ck_assert(sizes[LARGE] > sizes[0] / 4 * 5 && sizes[LARGE] <= 2 * sizes[0]);
    EXPECT_OK(rig_set_adapter_memory(engine, on_device * sizes[0], on_host * sizes[0]));
}

static void tear_down(void)
{
    rig_close(engine);
    ck_assert_uint_eq(emulation_counts().live_objects, 0);
}

/* Position 0 prefills, and PROMPT decodes. */
static Logits run_row(const AdapterData *adapter, size_t position)
{
    StepRow row = {0, adapter_handle(&adapter->digest), position, tokens + position,
                   position == 0 ? PROMPT : 1};
    Logits logits;

    EXPECT_OK(step_run(engine, &(Step){"", .rows = &row, .row_count = 1, .logits = logits.values}));
    EXPECT_OK(row.status);
    return logits;
}

/* It leaves the adapter idle. */
static Logits decode(const AdapterData *adapter)
{
    run_row(adapter, 0);
    Logits logits = run_row(adapter, PROMPT);

    step_release_all(engine);
    return logits;
}

static void expect_same(Logits actual, Logits expected)
{
    ck_assert_mem_eq(actual.values, expected.values, sizeof actual.values);
}

/* Since `before`, nothing was allocated or freed: a free would also wait for the device. */
static void expect_one_copy(EmulationCounts before, bool is_pinned)
{
    EmulationCounts after = emulation_counts();

    ck_assert_uint_eq(after.uploads - before.uploads, 1);
    ck_assert_uint_eq(after.pinned_uploads - before.pinned_uploads, is_pinned);
    ck_assert_uint_eq(after.waits - before.waits, 1);
    ck_assert_uint_eq(after.allocations, before.allocations);
    ck_assert_uint_eq(after.live_objects, before.live_objects);
}

START_TEST(an_eviction_calls_nothing_and_a_swap_in_is_one_pinned_copy)
{
    RigSwapIn swap_in;
    pthread_t thread;

    open_with_room(1, 2);
    ck_assert_uint_eq(engine_load(engine).host_image_bytes, 0);

    EmulationCounts before = emulation_counts();
    EXPECT_OK(rig_load_evictable(engine, &adapters[0]));
    ck_assert_uint_eq(emulation_counts().uploads - before.uploads, 1);
    ck_assert_uint_eq(emulation_counts().pinned_uploads - before.pinned_uploads, 1);

    Logits expected = decode(&adapters[0]);
    EXPECT_OK(rig_load_evictable(engine, &adapters[1]));

    /* The engine's thread evicts the other, and calls nothing before or after the copy. */
    before = emulation_counts();
    EXPECT_OK(rig_begin_swap_in(engine, &adapters[0], &swap_in));
    ck_assert(!rig_is_resident(engine, &adapters[1]));
    ck_assert_uint_eq(emulation_counts().calls, before.calls);

    ck_assert_int_eq(pthread_create(&thread, NULL, rig_copy_swap_in, &swap_in), 0);
    pthread_join(thread, NULL);
    size_t calls = emulation_counts().calls;
    EXPECT_OK(rig_end_swap_in(&swap_in));
    ck_assert_uint_eq(emulation_counts().calls, calls);

    expect_one_copy(before, true);
    expect_same(decode(&adapters[0]), expected);
    ck_assert_uint_eq(engine_statistics(engine).adapter_host_reloads, 1);
}
END_TEST

/* Leaves adapter 1 in the middle of three places, and the large one evicted. */
static void leave_two_gaps(void)
{
    EXPECT_OK(rig_load_evictable(engine, &adapters[LARGE]));
    if (rig_is_resident(engine, &adapters[LARGE])) {
        EXPECT_OK(rig_evict(engine, &adapters[LARGE]));
    }
    for (size_t index = 0; index < LARGE; index++) {
        EXPECT_OK(rig_load_evictable(engine, &adapters[index]));
    }
    EXPECT_OK(rig_evict(engine, &adapters[0]));
    EXPECT_OK(rig_evict(engine, &adapters[2]));
}

START_TEST(a_live_sequence_keeps_its_bits_in_a_graph_when_its_adapter_moves)
{
    open_with_room(3, 5);
    leave_two_gaps();
    run_row(&adapters[1], 0);
    Logits expected = run_row(&adapters[1], PROMPT);

    size_t allocations = emulation_counts().allocations;
    EXPECT_OK(rig_swap_in(engine, &adapters[LARGE]));
    ck_assert_uint_eq(engine_statistics(engine).adapter_moved_bytes, sizes[1]);
    ck_assert_uint_eq(emulation_counts().allocations, allocations);

    size_t replays = emulation_counts().graph_launches;
    expect_same(run_row(&adapters[1], PROMPT), expected);
    ck_assert_uint_eq(emulation_counts().graph_launches, replays + 1);
}
END_TEST

/* Says whether it came from its image. It is then evicted again. */
static bool swap_ins_from_host(size_t index)
{
    size_t before = engine_statistics(engine).adapter_host_reloads;

    EXPECT_OK(rig_swap_in(engine, &adapters[index]));
    EXPECT_OK(rig_evict(engine, &adapters[index]));
    ck_assert_uint_le(engine_load(engine).host_image_bytes, engine_load(engine).host_image_budget);
    return engine_statistics(engine).adapter_host_reloads > before;
}

static void load_and_evict(size_t index)
{
    EXPECT_OK(rig_load_evictable(engine, &adapters[index]));
    EXPECT_OK(rig_evict(engine, &adapters[index]));
}

START_TEST(the_least_recently_used_image_goes_and_leaves_its_memory)
{
    open_with_room(2, 2);
    load_and_evict(0);
    load_and_evict(1);
    ck_assert(swap_ins_from_host(0));
    load_and_evict(2);
    ck_assert(swap_ins_from_host(0) && swap_ins_from_host(2));

    EmulationCounts before = emulation_counts();
    ck_assert(!swap_ins_from_host(1));
    expect_one_copy(before, true);
    ck_assert(swap_ins_from_host(1) && swap_ins_from_host(2));

    /* The large one needs the room of both. Its swap-in pins nothing until it is over. */
    load_and_evict(LARGE);
    ck_assert_uint_eq(engine_load(engine).host_image_bytes, sizes[LARGE]);

    RigSwapIn swap_in;
    before = emulation_counts();
    EXPECT_OK(rig_begin_swap_in(engine, &adapters[0], &swap_in));
    rig_copy_swap_in(&swap_in);
    expect_one_copy(before, false);
    EXPECT_OK(rig_end_swap_in(&swap_in));
    EXPECT_OK(rig_evict(engine, &adapters[0]));
    ck_assert(swap_ins_from_host(0));
}
END_TEST

START_TEST(nothing_is_pinned_that_no_swap_in_could_use)
{
    open_with_room(4, 9);
    EXPECT_OK(rig_load_adapter(engine, &adapters[LARGE]));
    ck_assert_uint_eq(engine_load(engine).host_image_bytes, 0);

    for (size_t index = 0; index < LARGE; index++) {
        EXPECT_OK(rig_load_evictable(engine, &adapters[index]));
    }
    for (size_t index = 0; index < LARGE; index++) {
        EXPECT_OK(rig_unload_adapter(engine, &adapters[index]));
    }

    /* But for one spare, which the next load takes. */
    ck_assert_uint_eq(engine_load(engine).host_image_bytes, sizes[0]);
    EmulationCounts before = emulation_counts();
    EXPECT_OK(rig_load_evictable(engine, &adapters[0]));
    expect_one_copy(before, true);
}
END_TEST

/* Each try fails one call of a swap-in that moves another adapter, or of a load. */
START_TEST(any_call_may_fail_once)
{
    open_with_room(3, 5);
    leave_two_gaps();
    Logits moved = decode(&adapters[1]);
    EXPECT_OK(rig_swap_in(engine, &adapters[LARGE]));
    Logits large = decode(&adapters[LARGE]);
    size_t failures = 0;

    for (size_t offset = 1, calls = 1; offset <= calls; offset++) {
        for (size_t index = 0; index < ADAPTERS; index++) {
            EXPECT_OK(rig_unload_adapter(engine, &adapters[index]));
        }
        leave_two_gaps();
        if (_i == 1) {
            EXPECT_OK(rig_unload_adapter(engine, &adapters[LARGE]));
        }

        size_t first = emulation_counts().calls;
        emulation_fail_call(first + offset, false);
        Status status = (_i == 1 ? rig_load_evictable : rig_swap_in)(engine, &adapters[LARGE]);
        emulation_fail_call(0, false);
        calls = larger(calls, emulation_counts().calls - first);

        failures += failed(status);
        ck_assert_uint_eq(engine_load(engine).adapter_bytes,
                          sizes[1] + (failed(status) ? 0 : sizes[LARGE]));
        ck_assert((engine_load(engine).adapter_names < ADAPTERS) == (failed(status) && _i == 1));

        EXPECT_OK(rig_load_evictable(engine, &adapters[LARGE]));
        if (offset % 4 == 0 || failed(status)) {
            expect_same(decode(&adapters[1]), moved);
            expect_same(decode(&adapters[LARGE]), large);
        }
    }

    /* A move tries again. The copy does not: choosing the device, starting it, and waiting. */
    ck_assert_uint_eq(failures, 3);
}
END_TEST

static Tensor converted(const Tensor *tensor, DType dtype)
{
    size_t count = tensor->rows * tensor->columns;
    void *data = test_allocate(count + 1, dtype_size(dtype));

    for (size_t index = 0; index < count; index++) {
        dtype_store(dtype, data, index, dtype_load(tensor->dtype, tensor->data, index));
    }
    return (Tensor){dtype, tensor->rows, tensor->columns, data};
}

/* With float32 factors that need all of their bits. */
static AdapterData wide_lora(void)
{
    AdapterData adapter = random_lora(&model.config, 5);

    for (ModuleUpdate *update = adapter.updates; update < adapter.updates + adapter.site_count;
         update++) {
        if (tensor_exists(&update->lora_a)) {
            update->lora_a = random_tensor(DTYPE_F32, 5, update->lora_a.columns, 0.2F);
            update->lora_b = random_tensor(DTYPE_F32, update->lora_b.rows, 5, 0.2F);
        }
    }
    return adapter;
}

START_TEST(float32_factors_are_rounded_to_the_models_type)
{
    DType dtype = _i == 0 ? DTYPE_BF16 : DTYPE_F16;

    open_model(dtype, NULL);
    AdapterData wide = wide_lora();
    AdapterData narrow = wide_lora();

    for (size_t site = 0; site < wide.site_count; site++) {
        narrow.updates[site] = wide.updates[site];
        narrow.updates[site].lora_a = converted(&wide.updates[site].lora_a, dtype);
        narrow.updates[site].lora_b = converted(&wide.updates[site].lora_b, dtype);
    }
    EXPECT_OK(rig_load_adapter(engine, &narrow));
    size_t size = engine_load(engine).adapter_bytes;

    EXPECT_OK(rig_load_adapter(engine, &wide));
    ck_assert_uint_eq(engine_load(engine).adapter_bytes, 2 * size);
    expect_same(decode(&wide), decode(&narrow));
}
END_TEST

/* 65,520 is the least value that f16 rounds to infinity. */
START_TEST(a_factor_that_the_type_cannot_hold_is_refused)
{
    open_model(DTYPE_F16, _i == 0 ? NULL : "f32");
    AdapterData adapter = wide_lora();
    float *values =
        (float *)adapter.updates[model_table_find(&model.table, MODULE_DOWN, 0)].lora_b.data;

    values[7] = -65520;
    if (_i == 0) {
        EXPECT_FAILURE(rig_load_adapter(engine, &adapter), STATUS_INVALID_ARGUMENT,
                       "too large for f16, the type that this device computes in; --kv-dtype f32");
        values[7] = nextafterf(values[7], 0);
    }
    EXPECT_OK(rig_load_adapter(engine, &adapter));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, tear_down);
    tcase_add_test(tests, an_eviction_calls_nothing_and_a_swap_in_is_one_pinned_copy);
    tcase_add_test(tests, a_live_sequence_keeps_its_bits_in_a_graph_when_its_adapter_moves);
    tcase_add_test(tests, the_least_recently_used_image_goes_and_leaves_its_memory);
    tcase_add_test(tests, nothing_is_pinned_that_no_swap_in_could_use);
    tcase_add_loop_test(tests, any_call_may_fail_once, 0, 2);
    tcase_add_loop_test(tests, float32_factors_are_rounded_to_the_models_type, 0, 2);
    tcase_add_loop_test(tests, a_factor_that_the_type_cannot_hold_is_refused, 0, 2);
}
