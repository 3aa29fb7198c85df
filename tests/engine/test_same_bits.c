/*
 * A row's logits and values depend on its tokens and its adapter, and on nothing else.
 *
 * Each sequence is first run alone, whole and on one thread, to every length; a base sequence on an
 * engine that has no adapter yet. On CUDA, whose emulation is slow, one pass gives all lengths.
 * Random schedules must then reproduce those bits, with the prefix cache and without. Sequences
 * start alike, so that they share pages or must not.
 */
#include "common/hash.h"
#include "tests/harness/device.h"
#include "tests/harness/random_model.h"
#include "tests/harness/rig.h"
#include "worker/engine/generation/generation.h"
#include "worker/engine/state.h"
#include "worker/engine/step.h"

/* Sanitizers and emulators slow the kernels down fifty times. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || defined(CROSS_BUILD)
#define SEEDS 2
#define CUDA_SEEDS 1
#else
#define SEEDS 12
#define CUDA_SEEDS 3
#endif

enum {
    ADAPTERS = 3,
    SEQUENCES = 9,
    LENGTH = 51,
    BASE_LABELS = 3,
    STEPS = 40,
    CUDA_STEPS = 12,

    /* From this seed on, models have experts. Of the first four, the last two are quantised. */
    FIRST_MIXTURE = 60,

    GPT_OSS_IN_MXFP4 = 71,
    GPT_OSS,

    /* These seeds have a shared expert, or Gemma 4's layers, or both. The last two are quantised.
     */
    SHARED_EXPERT = 73,
    DENSE_GEMMA_4,
    SPARSE_GEMMA_4,

    FIRST_RECURRENT = 84,
};

typedef struct {
    const char *device;
    const char *kv_dtype;
    const char *quantize;
    const char *quantize_activations;
    ModelData model;
    AdapterData adapters[ADAPTERS];
    size_t state_tokens; /* The most of a pool that one sequence's recurrent states take. */

    uint32_t tokens[SEQUENCES][LENGTH];
    uint64_t handles[SEQUENCES];
    float *expected; /* [sequence, length - 1, vocab] */

    /* Each sequence is also asked for one kind of values. These have a row for each length. */
    float *expected_values[SEQUENCES];
    size_t value_widths[SEQUENCES];
} World;

static float *expected_logits(const World *world, size_t sequence, size_t length)
{
    return world->expected + (sequence * LENGTH + length - 1) * world->model.config.vocab_size;
}

static Engine *open_engine(const World *world, size_t threads, EngineOptions options)
{
    Engine *engine = NULL;

    options.kv_dtype = world->kv_dtype;
    options.quantize = world->quantize;
    options.quantize_activations = world->quantize_activations;
    options.step_rows = SEQUENCES;
    options.step_tokens = larger(options.step_tokens, (size_t)SEQUENCES * LENGTH);
    options.kv_tokens = options.kv_tokens > 0 ? options.kv_tokens + 2 * world->state_tokens
                                              : SEQUENCES * (64 + world->state_tokens);
    EXPECT_OK(rig_open(world->device, threads, &world->model, &options, &engine));
    ck_assert_str_ne(engine_info(engine)->model.backend->numerics, "");
    return engine;
}

static void close_engine(Engine *engine)
{
    Step release = {"", .release_all = true};

    EXPECT_OK(step_run(engine, &release));
    ck_assert_uint_eq(release.free_pages, engine_info(engine)->total_pages);
    rig_close(engine);
}

static void load_adapters(const World *world, Engine *engine)
{
    for (size_t index = 0; index < ADAPTERS; index++) {
        EXPECT_OK(rig_load_adapter(engine, &world->adapters[index]));
    }
}

static void run_alone(Engine *engine, uint64_t handle, const uint32_t *tokens, size_t count,
                      float *logits)
{
    StepRow row = {.adapter_handle = handle, .tokens = tokens, .token_count = count};
    Step step = {"", .release_all = true, .rows = &row, .row_count = 1};

    step.logits = logits;
    EXPECT_OK(step_run(engine, &step));
    EXPECT_OK(row.status);
}

static void run_to_every_length(const World *world, Engine *engine, size_t sequence)
{
    const uint32_t *tokens = world->tokens[sequence];
    uint64_t handle = world->handles[sequence];

    if (device_is_cuda()) {
        StepRow row = {0, handle, 0, tokens, LENGTH, .output_count = LENGTH};

        EXPECT_OK(step_run(engine, &(Step){"", .rows = &row, .row_count = 1,
                                           .logits = expected_logits(world, sequence, 1)}));
        EXPECT_OK(row.status);
        return;
    }
    for (size_t length = 1; length <= LENGTH; length++) {
        run_alone(engine, handle, tokens, length, expected_logits(world, sequence, length));
    }
}

/* Each adapter's three sequences have three different kinds. */
static Readout readout_of(size_t sequence)
{
    static const OutputKind kinds[] = {OUTPUT_HIDDEN, OUTPUT_SCORES, OUTPUT_YES_NO};

    return (Readout){kinds[(sequence + sequence / ADAPTERS) % COUNT_OF(kinds)], .yes_token = 7,
                     .no_token = 80};
}

static void record_values(World *world, Engine *engine, size_t sequence)
{
    StepRow row = {0,
                   world->handles[sequence],
                   0,
                   world->tokens[sequence],
                   LENGTH,
                   .output_count = LENGTH,
                   .readout = readout_of(sequence)};

    row.values = test_allocate(step_row_value_capacity(engine, &row), sizeof(float));
    EXPECT_OK(step_run(engine, &(Step){"", .rows = &row, .row_count = 1}));
    EXPECT_OK(row.status);
    ck_assert_uint_ge(row.value_count, LENGTH);

    world->expected_values[sequence] = row.values;
    world->value_widths[sequence] = row.value_count / LENGTH;
}

static void record_expected(World *world, bool with_values)
{
    size_t row_size = world->model.config.vocab_size * sizeof(float);
    float *unadapted = test_allocate(1, row_size);
    bool is_recurrent = world->model.config.delta_net.layer_count > 0;
    Engine *engine =
        open_engine(world, 1, (EngineOptions){.kv_tokens = is_recurrent ? 1 << 15 : 0});
    const CacheShape *shape = &engine_info(engine)->cache_shape;

    world->state_tokens = (3 * shape->state_pages + shape->input_pages) * PAGE_TOKENS;
    world->expected = test_allocate((size_t)SEQUENCES * LENGTH, row_size);
    for (size_t sequence = 0; sequence < SEQUENCES; sequence++) {
        const uint32_t *tokens = world->tokens[sequence];
        uint64_t handle = world->handles[sequence];

        if (handle != 0) {
            load_adapters(world, engine);
        }
        run_to_every_length(world, engine, sequence);

        run_alone(engine, 0, tokens, LENGTH, unadapted);
        bool differs = memcmp(unadapted, expected_logits(world, sequence, LENGTH), row_size) != 0;
        ck_assert(differs == (handle != 0));
    }
    for (size_t sequence = 0; with_values && sequence < SEQUENCES; sequence++) {
        record_values(world, engine, sequence);
    }
    close_engine(engine);
}

static void complete_config(ModelConfig *config, int seed)
{
    config->label_count = BASE_LABELS;
    if (seed == SHARED_EXPERT || seed == SPARSE_GEMMA_4) {
        add_shared_expert(config);
    }
    if (seed == GPT_OSS || seed == GPT_OSS_IN_MXFP4) {
        add_gpt_oss_layers(config);
    }
    if (seed == DENSE_GEMMA_4 || seed == SPARSE_GEMMA_4) {
        add_gemma_4_layers(config);
    }
}

/* CUDA keeps its promise for 16 bits. Heads of 64 and 128 are on tensor cores, and small ones not.
 */
static void choose_model_for_cuda(World *world, ModelConfig config, int seed)
{
    if (seed % 3 < 2) {
        config.head_size = (size_t)64 << seed % 3;
        config.ropes[ROPE_MAIN].size = config.ropes[ROPE_SLIDING].size = config.head_size;
        config.scales.attention = usual_scales(config.head_size).attention;
        config.query_heads = config.kv_heads * (1 + random_below(3));
    }
    complete_config(&config, seed);
    world->kv_dtype = dtype_name(random_below(2) ? DTYPE_F16 : DTYPE_BF16);
    world->kv_dtype = seed % 3 == 1 ? "fp8" : world->kv_dtype;
    world->model = random_model(&config, seed % 2 ? DTYPE_F16 : DTYPE_BF16);
}

static void choose_model_for_cpu(World *world, ModelConfig config, int seed)
{
    complete_config(&config, seed);
    world->kv_dtype = seed % 4 == 1 ? "fp8" : dtype_name((DType)(seed / 2 % 3));
    world->quantize = seed % 5 == 1 || seed % 5 == 3 ? "int8" : "none";
    world->quantize_activations = seed % 2 == 1 ? world->quantize : "none";
    world->model = random_model(&config, (DType)random_below(3));
}

static World *make_world(int seed, bool with_values)
{
    World *world = test_allocate(1, sizeof *world);

    test_seed((uint64_t)seed);
    world->device = device_name();

    bool has_experts = seed >= FIRST_MIXTURE && seed != DENSE_GEMMA_4;
    ModelConfig config = seed >= FIRST_RECURRENT ? random_config_with_recurrence()
                         : has_experts           ? random_config_with_experts()
                                                 : random_config();
    (device_is_cuda() ? choose_model_for_cuda : choose_model_for_cpu)(world, config, seed);
    if (seed % 4 >= 2) {
        quantize_randomly(&world->model, seed == GPT_OSS_IN_MXFP4 ? MXFP4 : random_format());
    }
    for (size_t index = 0; index < ADAPTERS; index++) {
        world->adapters[index] = random_adapter(&world->model.config);
    }
    add_score_head(&world->adapters[0], &world->model, 1);
    add_score_head(&world->adapters[2], &world->model, 19);

    for (size_t sequence = 0; sequence < SEQUENCES; sequence++) {
        const Digest *digest = &world->adapters[sequence % ADAPTERS].digest;
        world->handles[sequence] = sequence < 2 ? 0 : adapter_handle(digest);
        size_t shared = sequence > 0 ? 14 + random_below(LENGTH - 13) : 0;

        for (size_t index = 0; index < LENGTH; index++) {
            world->tokens[sequence][index] =
                index < shared ? world->tokens[0][index]
                               : (uint32_t)random_below(world->model.config.vocab_size);
        }
    }
    record_expected(world, with_values);
    return world;
}

/* Appends, rewinds or restarts, by one token or by a chunk, with any number of outputs. */
static StepRow random_row(const World *world, size_t sequence, size_t length)
{
    size_t position = length < LENGTH && random_below(4) > 0 ? length : random_below(length + 1);
    position = smaller(position, LENGTH - 1);

    StepRow row = {
        .sequence_id = sequence,
        .adapter_handle = world->handles[sequence],
        .position = position,
        .tokens = world->tokens[sequence] + position,
        .token_count = random_below(2) ? 1 : 1 + random_below(LENGTH - position),
        .readout.kind = random_below(5) == 0 ? OUTPUT_NONE : OUTPUT_TOKEN,
    };

    if (random_below(4) == 0) {
        row.readout = readout_of(sequence);
        row.values = test_allocate(row.token_count * world->value_widths[sequence], sizeof(float));
    }
    row.output_count =
        row.readout.kind == OUTPUT_NONE || random_below(2) ? 0 : 1 + random_below(row.token_count);
    return row;
}

/* Some of the sequences, in a random order. */
static size_t random_rows(const World *world, const size_t *lengths, StepRow *rows)
{
    size_t wanted = 1 + random_below(SEQUENCES);
    size_t count = 0;

    for (size_t sequence = 0; sequence < SEQUENCES; sequence++) {
        if (random_below(SEQUENCES) < wanted) {
            size_t slot = random_below(++count);
            rows[count - 1] = rows[slot];
            rows[slot] = random_row(world, sequence, lengths[sequence]);
        }
    }
    return count;
}

/* A rewind past a window or a state is replayed: see test_windows.c and test_states.c. */
static bool may_replay(const Engine *engine)
{
    const CacheShape *shape = &engine_info(engine)->cache_shape;

    return shape->sliding_tables > 0 || shape->state_pages > 0;
}

static void run_and_compare(const World *world, Engine *engine, Step *step)
{
    size_t vocab_size = world->model.config.vocab_size;
    bool has_computed = false;

    EXPECT_OK(step_run(engine, step));
    for (size_t index = 0; index < step->row_count; index++) {
        const StepRow *row = &step->rows[index];
        size_t outputs = step_row_outputs(row);

        EXPECT_OK(row->status);
        has_computed |= row->cached_tokens < row->token_count;
        if (output_has_values(row->readout.kind)) {
            size_t width = world->value_widths[row->sequence_id];

            ck_assert_uint_eq(row->value_count, outputs * width);
            ck_assert_mem_eq(row->values,
                             world->expected_values[row->sequence_id] +
                                 (row->length - outputs) * width,
                             row->value_count * sizeof(float));
        } else if (outputs > 0) {
            ck_assert_mem_eq(step->logits + row->first_output * vocab_size,
                             expected_logits(world, row->sequence_id, row->length - outputs + 1),
                             outputs * vocab_size * sizeof(float));
        }
    }
    ck_assert(step->sequential || may_replay(engine) || step->forward_passes == has_computed);
}

/* Overwrites the end of a sequence with wrong tokens, which the next step must rewind over. */
static void speculate(Engine *engine, StepRow row)
{
    static const uint32_t wrong[] = {1, 2, 3, 4, 5};

    row.tokens = wrong;
    row.output_count = 0;
    row.token_count = 1 + random_below(COUNT_OF(wrong));
    EXPECT_OK(step_run(engine, &(Step){"", .rows = &row, .row_count = 1}));
    EXPECT_OK(row.status);
}

static void run_random_schedule(const World *world, size_t threads, HashFunction hash)
{
    EngineOptions options = {.step_outputs = (size_t)SEQUENCES * LENGTH, .page_hash = hash};
    Engine *engine = open_engine(world, threads, options);
    float *logits =
        test_allocate(options.step_outputs * world->model.config.vocab_size, sizeof(float));
    size_t lengths[SEQUENCES] = {0};
    StepRow *rows = test_allocate(SEQUENCES, sizeof *rows);

    load_adapters(world, engine);
    for (size_t round = 0; round < (device_is_cuda() ? CUDA_STEPS : STEPS); round++) {
        Step step = {"", .rows = rows, .row_count = random_rows(world, lengths, rows),
                     .sequential = random_below(4) == 0, .logits = logits};

        if (may_replay(engine) && !TAILQ_EMPTY(&engine->owners.by_age) && random_below(6) == 0) {
            owners_preempt(&engine->owners, TAILQ_FIRST(&engine->owners.by_age));
        }
        if (step.row_count > 0 && random_below(3) == 0) {
            speculate(engine, rows[0]);
        }
        for (size_t attempts = 1 + (random_below(5) == 0); attempts > 0; attempts--) {
            run_and_compare(world, engine, &step);
        }
        for (size_t index = 0; index < step.row_count; index++) {
            lengths[rows[index].sequence_id] = rows[index].length;
        }
    }
    ck_assert((engine_statistics(engine).cached_tokens > 0) == (hash != NULL));
    close_engine(engine);
}

START_TEST(any_schedule_on_any_number_of_threads)
{
    const World *world = make_world(_i, true);

    for (size_t threads = 1; threads <= (device_is_cuda() ? 1 : 3); threads++) {
        run_random_schedule(world, threads, NULL);
        run_random_schedule(world, threads, hash_once);
    }
}
END_TEST

/* A few tokens' keys are shared out among the threads, and many tokens' are not. */
START_TEST(long_contexts_in_any_chunks)
{
    enum {
        LONG = 600
    };
    World *world = make_world(_i, false);
    size_t row_size = world->model.config.vocab_size * sizeof(float);
    float *actual = test_allocate(1, row_size);
    float *expected = test_allocate(1, row_size);
    uint64_t handle = world->handles[SEQUENCES - 1];
    uint32_t tokens[LONG];

    /* Over two spans of keys, which on CUDA are half as long. */
    size_t length = device_is_cuda() ? LONG / 2 : LONG;

    world->model.config.max_context = LONG;
    world->model.config.window = length / 3 + random_below(length / 3);
    for (size_t index = 0; index < LONG; index++) {
        tokens[index] = (uint32_t)random_below(world->model.config.vocab_size);
    }

    Engine *alone = open_engine(world, 1, (EngineOptions){.kv_tokens = 1024, .step_tokens = LONG});
    Engine *engine = open_engine(world, 3, (EngineOptions){.kv_tokens = 1024});
    load_adapters(world, alone);
    load_adapters(world, engine);

    for (size_t position = 0, round = 0; position < length; round++) {
        size_t count =
            smaller(round % 2 == 0 ? length / 4 + random_below(length / 4) : 1 + random_below(3),
                    length - position);
        StepRow row = {0, handle, position, tokens + position, count};

        EXPECT_OK(step_run(engine, &(Step){"", .rows = &row, .row_count = 1, .logits = actual}));
        EXPECT_OK(row.status);
        position += count;
        run_alone(alone, handle, tokens, position, expected);
        ck_assert_mem_eq(actual, expected, row_size);
    }
    close_engine(alone);
    close_engine(engine);
}
END_TEST

typedef struct {
    Sampled sampled[SEQUENCES][LENGTH];
    size_t counts[SEQUENCES];
    size_t first; /* The sequence that the request starts with. */
} Transcript;

static bool write_down(void *context, const Output *output)
{
    Transcript *transcript = context;
    size_t sequence = transcript->first + output->index;

    EXPECT_OK(*output->status);
    for (size_t index = 0; index < output->score_count; index++) {
        transcript->sampled[sequence][transcript->counts[sequence]++] = output->scores[index];
    }
    if (output->sampled != NULL) {
        transcript->sampled[sequence][transcript->counts[sequence]++] = *output->sampled;
    }
    return true;
}

static void generate(Engine *engine, const Prompt *prompts, size_t count, Transcript *transcript)
{
    GenerationRequest request = {prompts + transcript->first, count, .listen = write_down,
                                 .context = transcript};

    EXPECT_OK(generation_run(engine, &request));
}

START_TEST(generation_in_chunks_and_under_preemption)
{
    const World *world = make_world(_i, false);
    Transcript *alone = test_allocate(1, sizeof *alone);
    Prompt *prompts = test_allocate(SEQUENCES, sizeof *prompts);
    DigestHex names[SEQUENCES];
    Engine *engine = open_engine(world, 1, (EngineOptions){.never_speculates = true});

    load_adapters(world, engine);
    for (size_t index = 0; index < SEQUENCES; alone->first = ++index) {
        size_t length = 1 + random_below(LENGTH - 20);

        names[index] = digest_hex(&world->adapters[index % ADAPTERS].digest);
        prompts[index] = (Prompt){world->tokens[index],
                                  length,
                                  world->handles[index] != 0 ? names[index].text : "",
                                  .priority = (int32_t)random_below(3),
                                  .sampling = {1, .has_seed = true, .seed = index},
                                  .penalties = {0.5F, 0.1F, 1.2F},
                                  .scores_prompt = index % 2 == 0,
                                  .prompt_top_count = 2,
                                  .stop.max_tokens = LENGTH - length};
        generate(engine, prompts, 1, alone);
        ck_assert_uint_eq(alone->counts[index], index % 2 == 0 ? LENGTH - 1 : LENGTH - length);
    }
    close_engine(engine);

    for (int has_cache = 0; has_cache < 2; has_cache++) {
        Transcript *together = test_allocate(1, sizeof *together);

        engine = open_engine(world, 2,
                             (EngineOptions){.kv_tokens = 144,
                                             .step_outputs = SEQUENCES + 2,
                                             .prefill_tokens = 13,
                                             .page_hash = has_cache ? hash_once : NULL});
        load_adapters(world, engine);
        generate(engine, prompts, SEQUENCES, together);
        ck_assert_uint_gt(engine_statistics(engine).preemptions, 0);
        ck_assert(
            memcmp((char *)together->sampled, (char *)alone->sampled, sizeof alone->sampled) == 0);
        close_engine(engine);
    }
}
END_TEST

/* A choice of two tokens makes drafts that are often right, and often wrong. */
static Prompt repetitive_prompt(const World *world, size_t index, DigestHex *name)
{
    static const uint32_t few[] = {3, 4};
    static const TokenBias biases[] = {{3, 2}};

    *name = digest_hex(&world->adapters[index % ADAPTERS].digest);
    return (Prompt){world->tokens[index],
                    5,
                    world->handles[index] != 0 ? name->text : "",
                    .sampling = {(float)(index % 2), .has_seed = true, .seed = index},
                    .penalties = {0.5F, 0.05F * (float)(index % 3), 1.1F, biases, index % 2},
                    .allowed_tokens = {few, COUNT_OF(few)},
                    .top_count = 2,
                    .stop.max_tokens = LENGTH - 5};
}

/* Each answer is then scored from the cache, whose pages must hold none of the wrong guesses. */
static Transcript *answer_in_pairs(const World *world, bool never_speculates, float *logits)
{
    size_t count = device_is_cuda() ? 4 : SEQUENCES - 1;
    Transcript *transcript = test_allocate(1, sizeof *transcript);
    Prompt *prompts = test_allocate(SEQUENCES, sizeof *prompts);
    DigestHex names[SEQUENCES];
    Engine *engine = open_engine(
        world, 2, (EngineOptions){.page_hash = hash_once, .never_speculates = never_speculates});

    load_adapters(world, engine);
    for (size_t index = 0; index < count; index++) {
        prompts[index] = repetitive_prompt(world, index, &names[index]);
    }
    for (transcript->first = 0; transcript->first < count; transcript->first += 2) {
        generate(engine, prompts, 2, transcript);
    }

    Statistics done = engine_statistics(engine);
    ck_assert((done.accepted_draft_tokens > 0) == !never_speculates);
    ck_assert((done.draft_tokens > done.accepted_draft_tokens) == !never_speculates);

    for (size_t index = 0; index < count; index++) {
        uint32_t tokens[LENGTH];

        for (size_t at = 0; at < LENGTH; at++) {
            tokens[at] =
                at < 5 ? world->tokens[index][at] : transcript->sampled[index][at - 5].token;
        }
        run_alone(engine, world->handles[index], tokens, LENGTH,
                  logits + index * world->model.config.vocab_size);
    }

    /* An answer that ends with accepted guesses may have its last checkpoint a page earlier. */
    size_t cached = engine_statistics(engine).cached_tokens - done.cached_tokens;
    size_t missed = count * (LENGTH - LENGTH % PAGE_TOKENS) - cached;
    ck_assert_uint_le(missed,
                      world->state_tokens > 0 && !never_speculates ? count * PAGE_TOKENS : 0);
    close_engine(engine);
    return transcript;
}

START_TEST(generation_with_drafts_and_without)
{
    const World *world = make_world(_i, false);
    size_t size = SEQUENCES * world->model.config.vocab_size * sizeof(float);
    float *expected = test_allocate(1, size);
    float *actual = test_allocate(1, size);
    const Transcript *plain = answer_in_pairs(world, true, expected);
    const Transcript *drafted = answer_in_pairs(world, false, actual);

    ck_assert(memcmp((const char *)drafted->sampled, (const char *)plain->sampled,
                     sizeof plain->sampled) == 0);
    ck_assert_mem_eq(actual, expected, size);
}
END_TEST

void add_tests(TCase *tests)
{
    skip_without_device();

    int seeds = device_is_cuda() ? CUDA_SEEDS : SEEDS;
    tcase_add_loop_test(tests, any_schedule_on_any_number_of_threads, 0, seeds);
    tcase_add_loop_test(tests, long_contexts_in_any_chunks, 0, (seeds + 1) / 2);
    tcase_add_loop_test(tests, generation_in_chunks_and_under_preemption, 0,
                        device_is_cuda() ? 1 : (seeds + 1) / 2);
    tcase_add_loop_test(tests, generation_with_drafts_and_without, 0,
                        device_is_cuda() ? 1 : (seeds + 1) / 2);

    int end = FIRST_MIXTURE + 4;
    int mixtures = device_is_cuda() ? 1 : (seeds + 2) / 3;
    tcase_add_loop_test(tests, any_schedule_on_any_number_of_threads, end - mixtures, end);
    if (!device_is_cuda()) {
        tcase_add_loop_test(tests, generation_with_drafts_and_without, end - 1, end);
        tcase_add_loop_test(tests, generation_in_chunks_and_under_preemption, DENSE_GEMMA_4,
                            DENSE_GEMMA_4 + 1);
    }

    int first = device_is_cuda() || SEEDS < 12 ? SPARSE_GEMMA_4 : SHARED_EXPERT;
    tcase_add_loop_test(tests, any_schedule_on_any_number_of_threads, first, SPARSE_GEMMA_4 + 1);
    tcase_add_loop_test(tests, any_schedule_on_any_number_of_threads, GPT_OSS_IN_MXFP4,
                        device_is_cuda() || SEEDS < 12 ? GPT_OSS : GPT_OSS + 1);

    end = FIRST_RECURRENT + (device_is_cuda() ? 1 : (seeds + 1) / 2);
    tcase_add_loop_test(tests, any_schedule_on_any_number_of_threads, FIRST_RECURRENT, end);
    tcase_add_loop_test(tests, generation_with_drafts_and_without, FIRST_RECURRENT, end);
    if (!device_is_cuda()) {
        tcase_add_loop_test(tests, generation_in_chunks_and_under_preemption, FIRST_RECURRENT, end);
    }
}
