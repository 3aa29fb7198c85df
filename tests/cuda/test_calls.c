/* What the CUDA back end asks of the emulated runtime, and what it does when that fails. */
#include "tests/emulation/emulation.h"
#include "tests/harness/random_model.h"
#include "tests/harness/rig.h"
#include "tests/harness/suite.h"
#include "worker/engine/generation/generation.h"
#include "worker/engine/step.h"

/* The warm-up repeats a few kinds of call hundreds of times, so only some are made to fail. */
#ifdef __SANITIZE_ADDRESS__
#define START_UP_STRIDE 17
#else
#define START_UP_STRIDE 5
#endif

enum {
    ADAPTERS = 8,
    PROMPT = 6,
    LAYERS = 2,
    VOCAB_SIZE = 128,
};

static const uint32_t tokens[PROMPT + 1] = {5, 17, 99, 3, 64, 21, 8};

typedef struct {
    ModelData model;
    AdapterData adapters[ADAPTERS];
    EngineOptions options;
    Engine *engine;
} World;

static World make_world(size_t layers)
{
    ModelConfig config = plain_config(64, 2, 1, 64);

    config.layer_count = layers;
    World world = {random_model(&config, DTYPE_BF16),
                   .options = {.kv_tokens = 256, .step_rows = ADAPTERS, .step_tokens = 64}};
    for (size_t index = 0; index < ADAPTERS; index++) {
        world.adapters[index] = random_lora(&config, 1 + 3 * index);
    }
    return world;
}

/* For tests that start an engine hundreds of times: the smaller its passes, the less it warms up.
 */
static World make_small_world(void)
{
    World world = make_world(1);

    world.options = (EngineOptions){
        .kv_tokens = 64, .step_rows = 2, .step_tokens = (size_t)2 * PROMPT, .step_outputs = 2};
    return world;
}

static Status open_engine(World *world, size_t adapters)
{
    TRY(rig_open("cuda", 0, &world->model, &world->options, &world->engine));

    for (size_t index = 0; index < adapters; index++) {
        TRY(rig_load_adapter(world->engine, &world->adapters[index]));
    }
    return success();
}

/* `mix` has a digit for each row's adapter, or a dash. Position 0 prefills; PROMPT decodes. */
static Status run_mix(const World *world, const char *mix, size_t position, float *logits)
{
    StepRow *rows = test_allocate(ADAPTERS, sizeof *rows);
    Step step = {"", .rows = rows, .row_count = strlen(mix)};

    for (size_t row = 0; row < step.row_count; row++) {
        uint64_t handle =
            mix[row] != '-' ? adapter_handle(&world->adapters[mix[row] - '0'].digest) : 0;
        rows[row] = (StepRow){row, handle, position, tokens + position, position == 0 ? PROMPT : 1};
    }

    step.logits = logits;
    TRY(step_run(world->engine, &step));
    for (size_t row = 0; row < step.row_count; row++) {
        TRY(rows[row].status);
    }
    return success();
}

/* Counts what one step does, and asserts what every step must do. */
static EmulationCounts count_step(const World *world, const char *mix, size_t position)
{
    EmulationCounts before = emulation_counts();
    EXPECT_OK(run_mix(world, mix, position, NULL));
    EmulationCounts after = emulation_counts();

    ck_assert_uint_eq(after.uploads - before.uploads, 1);
    ck_assert_uint_eq(after.pinned_uploads - before.pinned_uploads, 1);
    ck_assert_uint_eq(after.waits - before.waits, 1);
    ck_assert_uint_eq(after.allocations, before.allocations);
    ck_assert_uint_eq(after.downloaded_bytes - before.downloaded_bytes,
                      strlen(mix) * sizeof(Sampled));

    return (EmulationCounts){
        .kernels = after.kernels - before.kernels,
        .products = after.products - before.products,
        .graph_launches = after.graph_launches - before.graph_launches,
        .captures = after.captures - before.captures,
    };
}

START_TEST(launches_do_not_depend_on_the_number_of_adapters)
{
    World world = make_world(LAYERS);
    EXPECT_OK(open_engine(&world, ADAPTERS));

    /*
     * A layer has two norms, the KV write, attention and its fold, and the gate. Outside the layers
     * are the embedding, the rotations, two gathers, the last norm and sampling's three. The last
     * MLP and the head have few rows, so their three products are our own kernel's.
     */
    EmulationCounts base = count_step(&world, "--------", 0);
    ck_assert_uint_eq(base.kernels, 6 * LAYERS + 8 + 3);
    ck_assert_uint_eq(base.products, (size_t)4 * LAYERS - 2);

    /*
     * Each projection of a layer gains a shrink and an expand, and one of those applies the gate.
     * The last MLP's two have a second expand where some rows have small tiles and others large.
     */
    const char *mixes[] = {"0-------", "0011-2-3", "01234567"};
    for (size_t index = 0; index < COUNT_OF(mixes); index++) {
        EmulationCounts mixed = count_step(&world, mixes[index], 0);

        ck_assert_uint_eq(mixed.kernels,
                          base.kernels + (size_t)2 * 4 * LAYERS - LAYERS + (index == 0 ? 2 : 0));
        ck_assert_uint_eq(mixed.products, base.products);
    }
    rig_close(world.engine);
}
END_TEST

START_TEST(logits_come_back_in_one_pinned_copy)
{
    float logits[ADAPTERS * VOCAB_SIZE];
    World world = make_world(1);
    EXPECT_OK(open_engine(&world, 2));

    EmulationCounts before = emulation_counts();
    EXPECT_OK(run_mix(&world, "01-10-01", 0, logits));
    EmulationCounts after = emulation_counts();

    /* The other one has the sampled tokens. */
    ck_assert_uint_eq(after.downloads - before.downloads, 2);
    ck_assert_uint_eq(after.pinned_downloads - before.pinned_downloads, 2);
    ck_assert_uint_eq(after.waits - before.waits, 1);
    rig_close(world.engine);
}
END_TEST

START_TEST(one_graph_serves_a_bucket_whatever_the_mix)
{
    const char *mixes[] = {"01234567", "7777777", "-3-5-", "76543210"};
    World world = make_world(LAYERS);
    EXPECT_OK(open_engine(&world, ADAPTERS));

    for (size_t index = 0; index < COUNT_OF(mixes); index++) {
        count_step(&world, mixes[index], 0);
        EmulationCounts decode = count_step(&world, mixes[index], PROMPT);

        ck_assert_uint_eq(decode.captures, 0);
        ck_assert_uint_eq(decode.graph_launches, 1);
        ck_assert_uint_eq(decode.kernels + decode.products, 0);
    }
    rig_close(world.engine);
}
END_TEST

START_TEST(routed_experts_cost_a_replayed_graph_one_copy)
{
    ModelConfig config = plain_config(64, 2, 1, 64);
    uint16_t experts[2] = {0};

    config.layer_count = 1;
    config.mixture = (Mixture){4, COUNT_OF(experts), 16};
    config.has_experts[0] = true;
    World world = {random_model(&config, DTYPE_BF16), .options = make_small_world().options};
    StepRow row = {0, 0, PROMPT, tokens + PROMPT, 1, .experts = {true}, .routed_experts = experts};
    EXPECT_OK(open_engine(&world, 0));

    /* These assert that a row which does not ask gets no copy. */
    count_step(&world, "-", 0);
    count_step(&world, "-", PROMPT);

    EmulationCounts before = emulation_counts();
    EXPECT_OK(step_run(world.engine, &(Step){"", .rows = &row, .row_count = 1}));
    EmulationCounts after = emulation_counts();

    ck_assert(!failed(row.status) && experts[0] != experts[1]);
    ck_assert(after.captures == before.captures && after.kernels == before.kernels);
    ck_assert_uint_eq(after.graph_launches - before.graph_launches, 1);
    ck_assert_uint_eq(after.waits - before.waits, 1);
    ck_assert_uint_eq(after.pinned_downloads - before.pinned_downloads, 2);
    ck_assert_uint_eq(after.downloaded_bytes - before.downloaded_bytes,
                      sizeof(Sampled) + sizeof experts);
    rig_close(world.engine);
}
END_TEST

/* Runs a row of each length, up to a zero, in which the last `outputs` tokens or all are outputs.
 */
static size_t count_replays(const World *world, const size_t *lengths, size_t outputs,
                            float *logits)
{
    StepRow *rows = test_allocate(ADAPTERS, sizeof *rows);
    Step step = {"", .rows = rows};

    for (size_t row = 0; lengths[row] > 0; row++) {
        rows[step.row_count++] =
            (StepRow){row,          adapter_handle(&world->adapters[row].digest),  0, tokens,
                      lengths[row], .output_count = smaller(outputs, lengths[row])};
    }
    step.logits = logits;

    EmulationCounts before = emulation_counts();
    EXPECT_OK(step_run(world->engine, &step));
    for (size_t row = 0; row < step.row_count; row++) {
        EXPECT_OK(rows[row].status);
    }
    ck_assert_uint_eq(emulation_counts().captures, before.captures);
    return emulation_counts().graph_launches - before.graph_launches;
}

/* The warm-up has captured only rows of one token. */
START_TEST(drafts_replay_the_graphs_of_plain_decode)
{
    static const size_t drafts[][4] = {{4}, {5, 1}, {PROMPT, 2, 5}};
    float expected[3 * PROMPT * VOCAB_SIZE];
    float actual[3 * PROMPT * VOCAB_SIZE];
    World world = make_world(LAYERS);
    EXPECT_OK(open_engine(&world, 3));

    for (size_t index = 0; index < COUNT_OF(drafts); index++) {
        const size_t *lengths = drafts[index];
        size_t count = lengths[0] + lengths[1] + lengths[2];

        ck_assert_uint_eq(count_replays(&world, lengths, PROMPT, actual), 1);

        /* Without the first token's output, the same tokens are no decode pass. */
        ck_assert_uint_eq(count_replays(&world, lengths, lengths[0] - 1, expected), 0);
        ck_assert_mem_eq(actual + VOCAB_SIZE, expected, (count - 1) * VOCAB_SIZE * sizeof(float));
    }
    rig_close(world.engine);
}
END_TEST

static bool note_waits(void *first_counts, const Output *output)
{
    EmulationCounts *counts = first_counts;

    EXPECT_OK(*output->status);
    *counts = counts->uploads == 0 ? emulation_counts() : *counts;
    return true;
}

START_TEST(a_token_is_delivered_while_the_next_pass_runs)
{
    World world = make_world(1);
    Prompt prompt = {tokens, PROMPT, "", .stop.max_tokens = 3};
    EmulationCounts at_first_token = {0};
    EXPECT_OK(open_engine(&world, 0));

    EmulationCounts before = emulation_counts();
    EXPECT_OK(generation_run(world.engine, &(GenerationRequest){&prompt, 1, .listen = note_waits,
                                                                .context = &at_first_token}));

    ck_assert_uint_eq(at_first_token.uploads - before.uploads, 2);
    ck_assert_uint_eq(at_first_token.waits - before.waits, 1);
    rig_close(world.engine);
}
END_TEST

/* Start-up, a load, a prefill and a decode. */
static Status live_a_life(World *world, float *logits)
{
    world->engine = NULL;
    TRY(open_engine(world, 1));
    TRY(run_mix(world, "0-", 0, NULL));
    return run_mix(world, "0-", PROMPT, logits);
}

START_TEST(any_call_may_fail_once)
{
    float expected[2 * VOCAB_SIZE];
    float actual[2 * VOCAB_SIZE];
    World world = make_small_world();

    EXPECT_OK(open_engine(&world, 0));
    size_t start_up_calls = emulation_counts().calls;
    rig_close(world.engine);

    emulation_reset();
    EXPECT_OK(live_a_life(&world, expected));
    size_t calls = emulation_counts().calls;
    rig_close(world.engine);

    for (size_t number = 1; number <= calls;
         number += number < start_up_calls ? START_UP_STRIDE : 1) {
        emulation_reset();
        emulation_fail_call(number, false);
        Status status = live_a_life(&world, actual);

        /* Only the warm-up can do without what failed: a graph, or overlapping. */
        ck_assert(failed(status) || number <= start_up_calls);

        /* An engine that has started goes on as if nothing had happened. */
        ck_assert(status.code != STATUS_UNAVAILABLE);
        if (failed(status) && world.engine != NULL) {
            EXPECT_OK(rig_load_adapter(world.engine, &world.adapters[0]));
            EXPECT_OK(run_mix(&world, "0-", 0, NULL));
            EXPECT_OK(run_mix(&world, "0-", PROMPT, actual));
        }
        if (world.engine != NULL) {
            ck_assert_mem_eq(actual, expected, sizeof actual);
        }

        rig_close(world.engine);
        ck_assert_msg(emulation_counts().live_objects == 0, "a leak when call %zu fails", number);
    }
}
END_TEST

static int faults_announced;

static void announce_fault(void)
{
    faults_announced++;
}

START_TEST(a_sticky_error_in_any_call_of_a_step_ends_service)
{
    World world = make_small_world();

    for (size_t offset = 1;; offset++) {
        emulation_reset();
        EXPECT_OK(open_engine(&world, 1));

        Backend *backend = engine_info(world.engine)->model.backend;
        size_t number = emulation_counts().calls + offset;
        backend->on_fault = announce_fault;
        faults_announced = 0;

        emulation_fail_call(number, true);
        Status status = run_mix(&world, "0-", 0, NULL);
        if (emulation_counts().calls < number) {
            ck_assert(offset > 20 && !failed(status));
            emulation_fail_call(0, false);
            rig_close(world.engine);
            break;
        }

        EXPECT_FAILURE(status, STATUS_UNAVAILABLE, "cuda:0 has failed");
        EXPECT_FAILURE(backend->health(backend), STATUS_UNAVAILABLE, "cuda:0 has failed");
        EXPECT_FAILURE(run_mix(&world, "-", 0, NULL), STATUS_UNAVAILABLE, "cuda:0 has failed");
        EXPECT_FAILURE(rig_load_adapter(world.engine, &world.adapters[1]), STATUS_UNAVAILABLE, "");
        ck_assert_int_eq(faults_announced, 1);
        rig_close(world.engine);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, launches_do_not_depend_on_the_number_of_adapters);
    tcase_add_test(tests, logits_come_back_in_one_pinned_copy);
    tcase_add_test(tests, one_graph_serves_a_bucket_whatever_the_mix);
    tcase_add_test(tests, routed_experts_cost_a_replayed_graph_one_copy);
    tcase_add_test(tests, drafts_replay_the_graphs_of_plain_decode);
    tcase_add_test(tests, a_token_is_delivered_while_the_next_pass_runs);
    tcase_add_test(tests, any_call_may_fail_once);
    tcase_add_test(tests, a_sticky_error_in_any_call_of_a_step_ends_service);
}
