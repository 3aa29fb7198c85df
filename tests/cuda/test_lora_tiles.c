/* What LoRA costs a decode pass that is replayed from a graph: its loads and its kernels. */
#include "tests/emulation/emulation.h"
#include "tests/harness/random_model.h"
#include "tests/harness/rig.h"
#include "tests/harness/suite.h"
#include "worker/engine/state.h"
#include "worker/engine/step.h"

enum {
    MOST_ROWS = 128,
    VOCAB_SIZE = 128,
    MOST_ADAPTERS = 48,
};

typedef struct {
    ModelConfig config;
    ModelData model;
    ModelTable table;
    AdapterData adapters[MOST_ADAPTERS];
    size_t adapter_count;
    Engine *engine;
} World;

static World *open_world(size_t rows)
{
    World *world = test_allocate(1, sizeof *world);
    EngineOptions options = {
        .kv_tokens = 2 * rows * PAGE_TOKENS, .step_rows = rows, .step_tokens = rows};

    world->config = plain_config(32, 1, 1, 32);
    world->config.layer_count = 1;
    world->config.vocab_size = VOCAB_SIZE;
    world->table = table_of(&world->config);
    world->model = random_model(&world->config, DTYPE_BF16);
    EXPECT_OK(rig_open("cuda", 0, &world->model, &options, &world->engine));
    return world;
}

/* Loads an adapter that has LoRA only on the projections in `kinds`, a set of ModuleKind bits. */
static void add_adapter(World *world, uint32_t kinds)
{
    AdapterData *adapter = &world->adapters[world->adapter_count++];

    *adapter = random_lora(&world->config, 16);
    for (size_t site = 0; site < adapter->site_count; site++) {
        if ((kinds >> world->table.modules[site].kind & 1) == 0) {
            adapter->updates[site] = (ModuleUpdate){0};
        }
    }
    EXPECT_OK(rig_load_adapter(world->engine, adapter));
}

/* Runs the rows from `first` on of a batch in which every `run` rows have the next adapter. */
static const float *run_rows(const World *world, size_t first, size_t count, size_t run)
{
    static const uint32_t tokens[] = {5, 17, 99, 3, 64, 21, 8};
    StepRow *rows = test_allocate(count, sizeof *rows);
    float *logits = test_allocate(count * VOCAB_SIZE, sizeof *logits);

    for (size_t row = first; row < first + count; row++) {
        rows[row - first] = (StepRow){row, adapter_handle(&world->adapters[row / run].digest), 0,
                                      &tokens[row % COUNT_OF(tokens)], 1};
    }
    EXPECT_OK(
        step_run(world->engine, &(Step){"", .rows = rows, .row_count = count, .logits = logits}));
    for (size_t row = 0; row < count; row++) {
        EXPECT_OK(rows[row].status);
    }
    return logits;
}

/* Returns the first adapter's site for the gate. Its pointers are the device's. */
static AdapterSite gate_site(const World *world)
{
    Backend *backend = engine_info(world->engine)->model.backend;
    AdapterVersion *version = NULL;
    AdapterSite site;

    EXPECT_OK(adapter_registry_find_handle(&world->engine->resources.adapters,
                                           adapter_handle(&world->adapters[0].digest), &version));
    EXPECT_OK(backend->download(backend, &site,
                                adapter_weights_segment(version).sites +
                                    model_table_find(&world->table, MODULE_GATE, 0),
                                sizeof site));
    return site;
}

/* Returns how often a replayed pass of MOST_ROWS rows loads each byte of the factor. */
static double count_reads(const World *world, Matrix factor, size_t run)
{
    size_t size = engine_info(world->engine)->model.backend->matrix_size(&factor);
    EmulationCounts before = emulation_counts();

    emulation_watch(factor.data, size);
    run_rows(world, 0, MOST_ROWS, run);
    ck_assert_uint_eq(emulation_counts().graph_launches - before.graph_launches, 1);
    return (double)(emulation_counts().watched_bytes - before.watched_bytes) / (double)size;
}

START_TEST(rows_with_one_adapter_share_a_reading_of_its_factors)
{
    World *world = open_world(MOST_ROWS);

    while (world->adapter_count < MOST_ADAPTERS) {
        add_adapter(world, UINT32_MAX);
    }
    run_rows(world, 0, MOST_ROWS, 3);

    AdapterSite site = gate_site(world);
    Matrix factors[] = {site.lora_a, site.lora_b};
    for (size_t index = 0; index < COUNT_OF(factors); index++) {
        ck_assert_double_eq(count_reads(world, factors[index], MOST_ROWS / 4), 2);
        ck_assert_double_eq(count_reads(world, factors[index], MOST_ROWS / 32), 1);
    }

    /* Runs of 3 are more small tiles than the grid has blocks, and runs of 23 are large tiles. */
    for (size_t run = 3; run <= 23; run += 20) {
        const float *together = run_rows(world, 0, MOST_ROWS, run);

        for (size_t row = 0; row < MOST_ROWS; row += 9) {
            ck_assert_mem_eq(run_rows(world, row, 1, run), together + row * VOCAB_SIZE,
                             VOCAB_SIZE * sizeof(float));
        }
    }
    rig_close(world->engine);
}
END_TEST

/* Counts the kernels of a pass that has no graph yet, and checks that it then gets one. */
static size_t count_new_kernels(const World *world, size_t first, size_t count)
{
    EmulationCounts before = emulation_counts();
    const float *launched = run_rows(world, first, count, 1);
    size_t kernels = emulation_counts().kernels - before.kernels;

    ck_assert_mem_eq(run_rows(world, first, count, 1), launched,
                     count * VOCAB_SIZE * sizeof(float));
    ck_assert_uint_eq(emulation_counts().graph_launches - before.graph_launches, 1);
    return kernels;
}

START_TEST(only_targeted_projections_launch_lora)
{
    World *world = open_world(2);

    add_adapter(world, 1 << MODULE_QUERY | 1 << MODULE_VALUE);
    add_adapter(world, 1 << MODULE_DOWN);
    add_adapter(world, 1 << MODULE_KEY);

    /* A second targeted projection costs a shrink and an expand. */
    size_t with_one = count_new_kernels(world, 0, 1);
    ck_assert_uint_eq(count_new_kernels(world, 1, 1), with_one);
    ck_assert_uint_eq(count_new_kernels(world, 0, 2), with_one + 2);

    /* The key is in one product with the query and the value, so its adapter shares their graph. */
    size_t captures = emulation_counts().captures;
    run_rows(world, 2, 1, 1);
    ck_assert_uint_eq(emulation_counts().captures, captures);
    rig_close(world->engine);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, rows_with_one_adapter_share_a_reading_of_its_factors);
    tcase_add_test(tests, only_targeted_projections_launch_lora);
}
