/* What the warm-up makes of sound cards and of faulty ones. */
#include <stdlib.h>

#include "kernels/cuda/state.h"
#include "tests/emulation/emulation.h"
#include "tests/harness/random_model.h"
#include "tests/harness/rig.h"
#include "tests/harness/suite.h"
#include "worker/engine/step.h"

enum {
    VOCAB_SIZE = 128,
    HIDDEN_SIZE = 128, /* Wide enough that splitting a sum changes its order. */
    LONG = 150,        /* More rows than our own product is used for. */
    ROWS = 12,
};

typedef struct {
    ModelData model;
    AdapterData adapter;
    uint32_t tokens[LONG];
    Engine *engine;
    Backend *backend;
} World;

typedef struct {
    float at[VOCAB_SIZE];
} Logits;

static World open_with_vocabulary(const char *kv_dtype, size_t step_tokens, size_t vocab_size)
{
    ModelConfig config = plain_config(HIDDEN_SIZE, 2, 1, 64);
    EngineOptions options = {kv_dtype, 512, .step_rows = ROWS, .step_tokens = step_tokens};

    test_seed(1);
    config.layer_count = 1;
    config.vocab_size = vocab_size;
    World world = {random_model(&config, DTYPE_BF16), random_lora(&config, 8)};
    for (size_t index = 0; index < LONG; index++) {
        world.tokens[index] = (uint32_t)random_below(vocab_size);
    }

    EXPECT_OK(rig_open("cuda", 0, &world.model, &options, &world.engine));
    EXPECT_OK(rig_load_adapter(world.engine, &world.adapter));
    world.backend = engine_info(world.engine)->model.backend;
    return world;
}

static World open_world(const char *kv_dtype, size_t step_tokens)
{
    return open_with_vocabulary(kv_dtype, step_tokens, VOCAB_SIZE);
}

static Logits run_tokens(const World *world, size_t first, size_t end)
{
    StepRow row = {0, adapter_handle(&world->adapter.digest), first, world->tokens + first,
                   end - first};
    Logits logits;

    EXPECT_OK(
        step_run(world->engine, &(Step){"", .rows = &row, .row_count = 1, .logits = logits.at}));
    EXPECT_OK(row.status);
    return logits;
}

static bool are_equal(Logits first, Logits second)
{
    return memcmp((char *)first.at, (char *)second.at, sizeof first.at) == 0;
}

/* Every token gives output, since rounding to 16 bits can hide what the layers' products differ by.
 */
static bool decoding_equals_prefilling(const World *world, size_t length)
{
    StepRow row = {0,      adapter_handle(&world->adapter.digest),
                   0,      world->tokens,
                   length, .output_count = length};
    Logits *prefilled = test_allocate(length, sizeof *prefilled);

    EXPECT_OK(step_run(world->engine,
                       &(Step){"", .rows = &row, .row_count = 1, .logits = (float *)prefilled}));
    EXPECT_OK(row.status);
    return are_equal(prefilled[length - 1], run_tokens(world, length - 1, length));
}

/* Every token gives output, so that all five products have as many rows. */
static size_t blas_products_in_prompt(const World *world, size_t length)
{
    size_t before = emulation_counts().products;
    StepRow row = {0,      adapter_handle(&world->adapter.digest),
                   0,      world->tokens,
                   length, .output_count = length};

    EXPECT_OK(step_run(world->engine, &(Step){"", .rows = &row, .row_count = 1}));
    EXPECT_OK(row.status);
    return emulation_counts().products - before;
}

START_TEST(a_sound_card_gets_the_fastest_products_that_agree)
{
    World world = open_world(NULL, LONG);

    ck_assert_str_eq(world.backend->numerics, "cuda-sm90-v1");
    ck_assert_uint_eq(blas_products_in_prompt(&world, 32), 0);
    ck_assert_uint_eq(blas_products_in_prompt(&world, 33), 5);
    ck_assert(decoding_equals_prefilling(&world, 33));
    ck_assert(decoding_equals_prefilling(&world, LONG));

    /* Left to itself, cuBLAS splits the sums of few rows. */
    CudaTuning unpinned = CUDA_EVERY_IDEA;
    unpinned.pins_products = false;
    cuda_set_tuning(world.backend, unpinned);
    ck_assert(!decoding_equals_prefilling(&world, LONG));
    rig_close(world.engine);
}
END_TEST

START_TEST(which_product_is_fastest_changes_no_bit)
{
    World world = open_world(NULL, 32);
    Logits by_own_kernel = run_tokens(&world, 0, MAX_DECODE_TOKENS + 1);
    rig_close(world.engine);

    setenv("EMULATION_BLAS", _i == 0 ? "fast" : "modest", true);
    world = open_world(NULL, 32);
    ck_assert_uint_eq(blas_products_in_prompt(&world, MAX_DECODE_TOKENS + 1), 5);
    ck_assert(are_equal(run_tokens(&world, 0, MAX_DECODE_TOKENS + 1), by_own_kernel));
    rig_close(world.engine);
}
END_TEST

START_TEST(noise_changes_no_pin)
{
    setenv("EMULATION_MACHINE", "noisy", true);

    for (size_t start = 0; start < 4; start++) {
        World world = open_world(NULL, 16);

        ck_assert_uint_eq(blas_products_in_prompt(&world, 8), 0);
        ck_assert_uint_eq(blas_products_in_prompt(&world, 16), 0);
        rig_close(world.engine);
    }
}
END_TEST

START_TEST(an_odd_vocabulary_keeps_the_promise)
{
    setenv("EMULATION_BLAS", "aligned", true);
    World world = open_with_vocabulary(NULL, LONG, VOCAB_SIZE - 1);

    ck_assert_str_eq(world.backend->numerics, "cuda-sm90-v1");
    ck_assert_uint_eq(blas_products_in_prompt(&world, LONG), 4);
    rig_close(world.engine);
}
END_TEST

static bool kernels_overlap(const World *world)
{
    return cuda_queue(cuda_of(world->backend)).overlaps;
}

START_TEST(a_rare_race_on_crowded_processors_ends_overlap)
{
    World world = open_world(NULL, 8);
    size_t crowding = emulation_counts().crowding_kernels;

    /* Only the warm-up lets two blocks of a product share a processor. */
    ck_assert(kernels_overlap(&world) && crowding > 0);
    run_tokens(&world, 0, 8);
    run_tokens(&world, 8, 9);
    ck_assert_uint_eq(emulation_counts().crowding_kernels, crowding);
    rig_close(world.engine);

    setenv("EMULATION_MACHINE", "racy", true);
    world = open_world(NULL, 8);
    ck_assert(!kernels_overlap(&world));
    rig_close(world.engine);
}
END_TEST

START_TEST(a_cublas_that_disagrees_is_avoided_or_ends_the_promise)
{
    setenv("EMULATION_BLAS", "disagreeing", true);

    World world = open_world(NULL, 128);
    ck_assert_str_eq(world.backend->numerics, "cuda-sm90-v1");
    ck_assert_uint_eq(blas_products_in_prompt(&world, 128), 0);
    rig_close(world.engine);

    world = open_world(NULL, LONG);
    ck_assert_str_eq(world.backend->numerics, "");
    ck_assert_uint_eq(blas_products_in_prompt(&world, LONG), 4);
    rig_close(world.engine);
}
END_TEST

START_TEST(cards_without_sound_overlap_give_the_same_bits)
{
    static const char *const cards[][2] = {{"broken-pdl", "cuda-sm90-v1"},
                                           {"sm80", "cuda-sm80-v1"}};
    World world = open_world(NULL, 40);
    Logits expected = run_tokens(&world, 0, 20);
    rig_close(world.engine);

    setenv("EMULATION_MACHINE", cards[_i][0], true);
    world = open_world(NULL, 40);
    ck_assert_str_eq(world.backend->numerics, cards[_i][1]);
    ck_assert(are_equal(run_tokens(&world, 0, 20), expected));
    ck_assert(are_equal(run_tokens(&world, 19, 20), expected));
    rig_close(world.engine);
}
END_TEST

START_TEST(no_idea_changes_a_bit)
{
    World world = open_world(NULL, LONG);
    Logits expected = run_tokens(&world, 0, LONG);

    cuda_set_tuning(world.backend, (CudaTuning){.pins_products = true});
    ck_assert(are_equal(run_tokens(&world, 0, LONG), expected));
    ck_assert(are_equal(run_tokens(&world, LONG - 1, LONG), expected));
    rig_close(world.engine);
}
END_TEST

START_TEST(float32_promises_nothing)
{
    World world = open_world("f32", 8);

    ck_assert_str_eq(world.backend->numerics, "");
    rig_close(world.engine);
}
END_TEST

START_TEST(no_decode_pass_pays_for_a_capture)
{
    World world = open_world(NULL, ROWS);
    StepRow *rows = test_allocate(ROWS, sizeof *rows);
    EmulationCounts before = emulation_counts();

    for (size_t step = 0; step < (size_t)2 * ROWS; step++) {
        size_t count = 1 + step / 2;

        for (size_t row = 0; row < count; row++) {
            rows[row] = (StepRow){row, step % 2 * adapter_handle(&world.adapter.digest), 0,
                                  world.tokens + row, 1};
        }
        EXPECT_OK(step_run(world.engine, &(Step){"", .rows = rows, .row_count = count}));
        EXPECT_OK(rows[0].status);
    }

    ck_assert_uint_eq(emulation_counts().graph_launches - before.graph_launches, (size_t)2 * ROWS);
    ck_assert_uint_eq(emulation_counts().captures, before.captures);
    rig_close(world.engine);
}
END_TEST

/* The pool is the smallest that the engine accepts. Short passes shorten the test prompt. */
START_TEST(recurrent_layers_keep_the_promise_in_the_smallest_pool)
{
    static const size_t step_tokens[] = {1, 2, 40};
    ModelConfig config = plain_config(16, 1, 1, 64);
    size_t page_size = (size_t)2 * PAGE_TOKENS * 64 * sizeof(uint16_t);

    config.delta_net = (DeltaNet){1, 1, 2, 16, 16, 4};
    config.is_recurrent[0] = true;
    size_t pages = 3 * state_page_count(&config.delta_net, page_size) +
                   input_page_count(&config.delta_net, page_size) + 1;
    EngineOptions options = {NULL, pages * PAGE_TOKENS, .step_rows = 1,
                             .step_tokens = step_tokens[_i]};
    ModelData model = random_model(&config, DTYPE_BF16);
    Engine *engine = NULL;

    EXPECT_OK(rig_open("cuda", 0, &model, &options, &engine));
    Backend *backend = engine_info(engine)->model.backend;
    ck_assert_uint_eq(engine_info(engine)->kv.page_size, page_size);
    ck_assert_str_eq(backend->numerics, "cuda-sm90-v1");
    ck_assert(cuda_of(backend)->can_overlap);
    rig_close(engine);
}
END_TEST

START_TEST(a_full_cache_gives_up_the_graph_that_was_used_longest_ago)
{
    Graphs *graphs = test_allocate(1, sizeof *graphs);

    for (size_t bucket = 1; bucket <= MOST_GRAPHS; bucket++) {
        graphs_claim(graphs, (PassKind){bucket});
    }
    ck_assert_ptr_nonnull(graphs_find(graphs, (PassKind){1}));
    graphs_claim(graphs, (PassKind){1, ADAPTATION_LORA});

    for (size_t bucket = 1; bucket <= MOST_GRAPHS; bucket++) {
        ck_assert_int_eq(graphs_find(graphs, (PassKind){bucket}) == NULL, bucket == 2);
    }
    ck_assert_ptr_nonnull(graphs_find(graphs, (PassKind){1, ADAPTATION_LORA}));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_full_cache_gives_up_the_graph_that_was_used_longest_ago);
    tcase_add_test(tests, a_sound_card_gets_the_fastest_products_that_agree);
    tcase_add_loop_test(tests, which_product_is_fastest_changes_no_bit, 0, 2);
    tcase_add_test(tests, noise_changes_no_pin);
    tcase_add_test(tests, an_odd_vocabulary_keeps_the_promise);
    tcase_add_test(tests, a_rare_race_on_crowded_processors_ends_overlap);
    tcase_add_test(tests, a_cublas_that_disagrees_is_avoided_or_ends_the_promise);
    tcase_add_loop_test(tests, cards_without_sound_overlap_give_the_same_bits, 0, 2);
    tcase_add_test(tests, no_idea_changes_a_bit);
    tcase_add_test(tests, float32_promises_nothing);
    tcase_add_test(tests, no_decode_pass_pays_for_a_capture);
    tcase_add_loop_test(tests, recurrent_layers_keep_the_promise_in_the_smallest_pool, 0, 3);
}
