/* Sliding layers keep only their windows: how much that holds, and what it costs a rewind. */
#include "common/hash.h"
#include "tests/harness/random_model.h"
#include "tests/harness/rig.h"
#include "tests/harness/suite.h"
#include "worker/engine/generation/generation.h"
#include "worker/engine/kv_layout.h"
#include "worker/engine/step.h"

enum {
    WINDOW = 24,
    LENGTH = 150,
    CHUNK = 40,
};

typedef struct {
    size_t layer_count;
    size_t period;  /* Every layer with a multiple of this number has full attention. */
    size_t sliding; /* The KV heads of a sliding layer. A full layer has `full`, twice as large. */
    size_t full;
    size_t gain; /* A token past the window takes at most this part of all layers' bytes. */
} Family;

START_TEST(real_shapes_have_small_pages_with_little_padding)
{
    static const Family families[] = {
        {26, 6, 2, 1, 6},   /* Gemma 3 1B */
        {34, 6, 4, 2, 6},   /* Gemma 3 4B */
        {62, 6, 16, 8, 5},  /* Gemma 3 27B */
        {30, 6, 8, 2, 9},   /* Gemma 4 26B */
        {60, 6, 16, 4, 11}, /* Gemma 4 31B */
        {24, 2, 8, 4, 2},   /* gpt-oss 20B */
        {32, 99, 8, 0, 10}, /* Mistral 7B v0.1 */
        {32, 1, 0, 4, 1},   /* Llama 3 8B */
    };
    Family family = families[_i];
    ModelTable table = {.layers = test_allocate(family.layer_count, sizeof(Layer))};
    KvLayer *places = test_allocate(family.layer_count, sizeof *places);
    KvPool pool = {.dtype = DTYPE_F16};
    Backend *backend = NULL;
    size_t total = 0;

    for (size_t index = 0; index < family.layer_count; index++) {
        table.layers[index] =
            (index + 1) % family.period == 0
                ? (Layer){.kv_heads = family.full, .head_size = 512}
                : (Layer){.kv_heads = family.sliding, .head_size = 256, .window = 512};
    }
    table.layer_count = table.cache_count = family.layer_count;
    EXPECT_OK(backend_create("cpu", 1, &backend));
    CacheShape shape = kv_layout(backend, &table, 8192, &pool, places);

    size_t fullest = 0;
    for (const KvLayer *place = places; place < places + family.layer_count; place++) {
        size_t size = backend->kv_layer_size(&pool, place);

        ck_assert(place->table <=
                  (table.layers[place - places].window > 0 ? shape.sliding_tables : 0));
        for (const KvLayer *other = places; other < places + family.layer_count; other++) {
            ck_assert(other == place || other->table != place->table ||
                      other->offset < place->offset || other->offset >= place->offset + size);
        }
        fullest = larger(fullest, place->offset + size);
        total += size;
    }
    ck_assert_uint_ge(pool.page_size, fullest);
    ck_assert_uint_le(fullest * family.gain, total);
    ck_assert_uint_le(fullest * (1 + shape.sliding_tables), total + total / 8);

    ck_assert_uint_eq(kv_layout(backend, &table, 512, &pool, places).sliding_tables, 0);
    backend->destroy(backend);
}
END_TEST

/* A model with a main table and two sliding ones, and its logits for one text in a single pass. */
typedef struct {
    ModelData model;
    uint32_t tokens[LENGTH];
    float *expected;
    size_t vocab_size;
} World;

static World *make_world(void)
{
    World *world = test_allocate(1, sizeof *world);
    ModelConfig config = plain_config(32, 2, 1, 16);
    Engine *engine = NULL;

    test_seed(1);
    config.layer_count = 3;
    config.slides[0] = config.slides[2] = true;
    config.window = WINDOW;
    config.max_context = LENGTH + 1;
    world->model = random_model(&config, DTYPE_BF16);
    world->vocab_size = config.vocab_size;
    world->expected = test_allocate(LENGTH * config.vocab_size, sizeof(float));
    for (size_t index = 0; index < LENGTH; index++) {
        world->tokens[index] = (uint32_t)random_below(config.vocab_size);
    }

    StepRow row = {.tokens = world->tokens, .token_count = LENGTH, .output_count = LENGTH};
    EngineOptions options = {.kv_tokens = LENGTH, .step_rows = 1, .step_outputs = LENGTH};
    EXPECT_OK(rig_open("cpu", 1, &world->model, &options, &engine));
    EXPECT_OK(
        step_run(engine, &(Step){"", .rows = &row, .row_count = 1, .logits = world->expected}));
    EXPECT_OK(row.status);
    rig_close(engine);
    return world;
}

static Engine *open_engine(const World *world, size_t kv_tokens, HashFunction hash)
{
    EngineOptions options = {
        .kv_tokens = kv_tokens, .step_rows = 2, .prefill_tokens = 8, .page_hash = hash};
    Engine *engine = NULL;

    EXPECT_OK(rig_open("cpu", 1, &world->model, &options, &engine));
    return engine;
}

/* Runs the text's tokens [position, end), checks the last one's logits, and counts the passes. */
static size_t passes_for(const World *world, Engine *engine, size_t position, size_t end)
{
    StepRow row = {0, 0, position, world->tokens + position, end - position};
    Step step = {"", .rows = &row, .row_count = 1,
                 .logits = test_allocate(world->vocab_size, sizeof(float))};

    EXPECT_OK(step_run(engine, &step));
    EXPECT_OK(row.status);
    ck_assert_mem_eq(step.logits, world->expected + (end - 1) * world->vocab_size,
                     world->vocab_size * sizeof(float));
    return step.forward_passes;
}

START_TEST(only_a_deep_rewind_without_cached_pages_is_replayed)
{
    const World *world = make_world();
    bool has_cache = _i == 1;
    Engine *engine = open_engine(world, 512, has_cache ? hash_once : NULL);
    size_t length = 0;

    for (; length + CHUNK < LENGTH; length += CHUNK) {
        ck_assert_uint_eq(passes_for(world, engine, length, length + CHUNK), 1);
        ck_assert_uint_eq(passes_for(world, engine, length, length + CHUNK), 1);
    }
    for (; length < LENGTH; length++) {
        ck_assert_uint_eq(passes_for(world, engine, length, length + 1), 1);
    }
    ck_assert_uint_eq(passes_for(world, engine, LENGTH - PAGE_TOKENS, LENGTH), 1);

    /* A step that is refused does not make its sequence go back. */
    StepRow twins[] = {{0, 0, 50, world->tokens, 1}, {0, 0, LENGTH, world->tokens, 1}};
    Step refused = {"", .rows = twins, .row_count = 2};
    EXPECT_OK(step_run(engine, &refused));
    ck_assert(failed(twins[0].status) && failed(twins[1].status) && refused.forward_passes == 0);

    ck_assert_uint_eq(passes_for(world, engine, 50, 51), has_cache ? 1 : 1 + divide_up(50, 8));
    ck_assert_uint_eq(passes_for(world, engine, 51, LENGTH), 1);
    rig_close(engine);
}
END_TEST

static bool keep_token(void *context, const Output *output)
{
    EXPECT_OK(*output->status);
    *(Sampled *)context = *output->sampled;
    return true;
}

/* The pool has 7 pages for each of 3 tables, and each sliding table needs only 4. */
START_TEST(a_prompt_may_be_longer_than_the_pool_has_tokens)
{
    const World *world = make_world();
    Engine *engine = open_engine(world, 100, _i == 1 ? hash_once : NULL);
    Prompt prompt = {world->tokens, LENGTH, "", .stop.max_tokens = 1};
    const float *logits = world->expected + (LENGTH - 1) * world->vocab_size;
    Sampled sampled[2] = {0};

    ck_assert_uint_eq(engine_info(engine)->longest_sequence, 13 * (size_t)PAGE_TOKENS);
    for (size_t round = 0; round < 2; round++) {
        EXPECT_OK(generation_run(engine, &(GenerationRequest){&prompt, 1, .listen = keep_token,
                                                              .context = &sampled[round]}));
        for (size_t token = 0; token < world->vocab_size; token++) {
            ck_assert(logits[token] <= logits[sampled[round].token]);
        }
    }
    ck_assert(sampled[0].logprob == sampled[1].logprob);
    ck_assert_uint_eq(engine_statistics(engine).cached_tokens,
                      _i == 1 ? LENGTH - LENGTH % PAGE_TOKENS : 0);
    ck_assert_uint_eq(engine_load(engine).free_pages, 7);
    rig_close(engine);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, real_shapes_have_small_pages_with_little_padding, 0, 8);
    tcase_add_loop_test(tests, only_a_deep_rewind_without_cached_pages_is_replayed, 0, 2);
    tcase_add_loop_test(tests, a_prompt_may_be_longer_than_the_pool_has_tokens, 0, 2);
}
