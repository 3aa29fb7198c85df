/* Hidden states, scores and yes/no through the engine: what they are, and when they are refused. */
#include <math.h>

#include "common/hash.h"
#include "tests/harness/device.h"
#include "tests/harness/random_model.h"
#include "tests/harness/rig.h"
#include "worker/engine/generation/generation.h"
#include "worker/engine/step.h"

enum {
    HIDDEN = 64,
    VOCAB = 2 * HIDDEN,
    LENGTH = 50,
    SKIPPED = 18,
    LABELS = 5,
    YES = 9,
    NO = 100,

    POOLED = POOLING_MAX + 1,
    GENERATING = 3,
    PROMPTS = POOLED + 2 + GENERATING,
};

static ModelData model;
static AdapterData classifier;
static AdapterData plain;
static DigestHex classifier_name;
static uint32_t tokens[LENGTH];

static void make_model(bool lacks_lm_head)
{
    ModelConfig config = plain_config(HIDDEN, 1, 1, 64);

    config.lacks_lm_head = lacks_lm_head;
    model = random_model(&config, DTYPE_F16);
    plain = random_lora(&config, 4);
    classifier = random_lora(&config, 4);
    add_score_head(&classifier, &model, LABELS);
    classifier_name = digest_hex(&classifier.digest);

    for (size_t index = 0; index < LENGTH; index++) {
        tokens[index] = (uint32_t)random_below(VOCAB);
    }
}

static Engine *open_engine(EngineOptions options)
{
    Engine *engine = NULL;

    options.step_rows = PROMPTS;
    options.step_tokens = (size_t)4 * LENGTH;
    options.kv_tokens = options.kv_tokens > 0 ? options.kv_tokens : 1024;
    EXPECT_OK(rig_open(device_name(), 2, &model, &options, &engine));
    EXPECT_OK(rig_load_adapter(engine, &classifier));
    EXPECT_OK(rig_load_adapter(engine, &plain));
    return engine;
}

static Readout readout_of(OutputKind kind)
{
    return (Readout){kind, .yes_token = YES, .no_token = NO};
}

/* A row that starts a sequence, with an output for every token. `adapter` may be NULL. */
static StepRow make_row(const Engine *engine, uint64_t id, const AdapterData *adapter,
                        OutputKind kind)
{
    StepRow row = {id,
                   adapter != NULL ? adapter_handle(&adapter->digest) : 0,
                   0,
                   tokens,
                   LENGTH,
                   .output_count = LENGTH,
                   .readout = readout_of(kind)};

    row.values = test_allocate(step_row_value_capacity(engine, &row) + 1, sizeof(float));
    return row;
}

static Status run_row(Engine *engine, StepRow *row)
{
    TRY(step_run(engine, &(Step){"", .rows = row, .row_count = 1}));
    return row->status;
}

static double head_output(const Tensor *head, size_t row, const float *hidden)
{
    double sum = 0;

    for (size_t column = 0; column < HIDDEN; column++) {
        sum += tensor_at(head, row, column) * hidden[column];
    }
    return sum;
}

START_TEST(all_kinds_share_a_pass_and_follow_from_the_hidden_state)
{
    make_model(false);
    Engine *engine = open_engine((EngineOptions){0});
    const Tensor *lm_head = &model.modules[SITE_HEAD].weight;
    const Tensor *score_head = &classifier.updates[model.table.score].weight;
    StepRow rows[] = {
        make_row(engine, 0, &classifier, OUTPUT_HIDDEN),
        make_row(engine, 1, &classifier, OUTPUT_TOKEN),
        make_row(engine, 2, &classifier, OUTPUT_SCORES),
        make_row(engine, 3, &classifier, OUTPUT_YES_NO),
    };
    Step step = {"", .rows = rows, .row_count = COUNT_OF(rows),
                 .logits = test_allocate(COUNT_OF(rows) * LENGTH * VOCAB, sizeof(float))};

    EXPECT_OK(step_run(engine, &step));
    ck_assert_uint_eq(step.forward_passes, 1);
    ck_assert_uint_eq(engine_statistics(engine).sampled_tokens, LENGTH);
    ck_assert_uint_eq(rows[0].value_count, (size_t)LENGTH * HIDDEN);
    ck_assert_uint_eq(rows[2].value_count, (size_t)LENGTH * LABELS);
    ck_assert(rows[1].value_count == 0 && rows[3].value_count == LENGTH && isnan(step.logits[0]));

    for (size_t at = 0; at < LENGTH; at++) {
        const float *hidden = rows[0].values + at * HIDDEN;
        double yes = head_output(lm_head, YES, hidden);

        /* CUDA rounds the hidden state to 16 bits for the logits. */
        expect_close(step.logits[(LENGTH + at) * VOCAB + YES], yes, device_is_cuda() ? 5e-3 : 1e-5);
        expect_close(rows[3].values[at], yes - head_output(lm_head, NO, hidden), 1e-5);
        for (size_t label = 0; label < LABELS; label++) {
            expect_close(rows[2].values[at * LABELS + label],
                         head_output(score_head, label, hidden), 1e-5);
        }
    }
    rig_close(engine);
}
END_TEST

typedef struct {
    float values[PROMPTS][HIDDEN];
    size_t value_counts[PROMPTS];
    uint32_t tokens[PROMPTS][LENGTH];
    size_t token_counts[PROMPTS];
} Results;

typedef struct {
    Results *results;
    size_t first; /* The index of the request's first prompt among the results. */
    size_t cached_tokens;
    Status status;
} Listening;

static bool write_down(void *context, const Output *output)
{
    Listening *listening = context;
    Results *results = listening->results;
    size_t index = listening->first + output->index;

    if (output->sampled != NULL) {
        results->tokens[index][results->token_counts[index]++] = output->sampled->token;
    }
    if (output->value_count > 0) {
        ck_assert(output->finish == FINISH_LENGTH && output->value_count <= HIDDEN);
        memcpy(results->values[index], output->values, output->value_count * sizeof(float));
        results->value_counts[index] += output->value_count;
    }
    listening->cached_tokens = output->cached_tokens;
    listening->status = failed(*output->status) ? *output->status : listening->status;
    return true;
}

static Status generate(Engine *engine, const Prompt *prompts, size_t count, Listening *listening)
{
    TRY(generation_run(engine, &(GenerationRequest){prompts + listening->first, count,
                                                    .listen = write_down, .context = listening}));
    return listening->status;
}

/* A prompt for each pooling mode, one for scores, one for yes/no, and urgent ones that generate. */
static Prompt *make_prompts(void)
{
    Prompt *prompts = test_allocate(PROMPTS, sizeof *prompts);

    for (size_t index = 0; index < PROMPTS; index++) {
        prompts[index] = (Prompt){tokens, LENGTH, classifier_name.text, .priority = 1,
                                  .readout = {OUTPUT_HIDDEN, {(PoolingMode)index, SKIPPED}}};
    }
    prompts[POOLED].readout = readout_of(OUTPUT_SCORES);
    prompts[POOLED + 1].readout = readout_of(OUTPUT_YES_NO);
    for (size_t index = POOLED + 2; index < PROMPTS; index++) {
        prompts[index] = (Prompt){tokens + index, 2, "", .stop.max_tokens = 40};
    }
    return prompts;
}

/* The formulas of sentence-transformers, for one dimension of every token's `hidden` state. */
static double pooled(PoolingMode mode, const float *hidden)
{
    double sum = 0;
    double weighted_sum = 0;
    double weights = 0;
    double largest = -INFINITY;

    for (size_t at = SKIPPED; at < LENGTH; at++) {
        sum += hidden[at * HIDDEN];
        weighted_sum += (double)(at + 1) * hidden[at * HIDDEN];
        weights += (double)(at + 1);
        largest = fmax(largest, hidden[at * HIDDEN]);
    }

    const double by_mode[POOLED] = {
        [POOLING_LAST] = hidden[(size_t)(LENGTH - 1) * HIDDEN],
        [POOLING_FIRST] = hidden[(size_t)SKIPPED * HIDDEN],
        [POOLING_MEAN] = sum / (LENGTH - SKIPPED),
        [POOLING_WEIGHTED_MEAN] = weighted_sum / weights,
        [POOLING_MEAN_SQRT_LENGTH] = sum / sqrt(LENGTH - SKIPPED),
        [POOLING_MAX] = largest,
    };
    return by_mode[mode];
}

/* The Step row leaves the tokens in the prefix cache, which can serve those that are not pooled. */
static Results *run_one_by_one(const Prompt *prompts)
{
    Engine *engine = open_engine((EngineOptions){.page_hash = hash_once});
    Results *results = test_allocate(1, sizeof *results);
    StepRow row = make_row(engine, 0, &classifier, OUTPUT_HIDDEN);

    EXPECT_OK(run_row(engine, &row));
    for (size_t index = 0; index < PROMPTS; index++) {
        Listening listening = {results, index};
        size_t unread =
            index != POOLING_LAST && index < POOLED ? SKIPPED : prompts[index].token_count - 1;

        EXPECT_OK(generate(engine, prompts, 1, &listening));
        ck_assert_uint_eq(listening.cached_tokens, unread - unread % PAGE_TOKENS);
    }
    rig_close(engine);

    for (PoolingMode mode = 0; mode <= POOLING_MAX; mode++) {
        ck_assert_uint_eq(results->value_counts[mode], HIDDEN);
        for (size_t column = 0; column < HIDDEN; column++) {
            expect_close(results->values[mode][column], pooled(mode, row.values + column), 2e-6);
        }
    }
    ck_assert(results->value_counts[POOLED] == LABELS && results->value_counts[POOLED + 1] == 1);
    return results;
}

/* Generates `count` tokens. The queued prompts share those passes, and the one that delivers. */
static void run_passes(Engine *engine, size_t count)
{
    Prompt prompt = {tokens + 1, 1, "", .stop.max_tokens = count};

    EXPECT_OK(generate(engine, &prompt, 1, &(Listening){test_allocate(1, sizeof(Results))}));
}

/* The prompt has pooled some of its tokens when an urgent one takes its pages. */
static void expect_same_when_preempted(const Prompt *prompts, size_t index, const Results *alone,
                                       HashFunction page_hash)
{
    Engine *engine =
        open_engine((EngineOptions){.kv_tokens = 96, .prefill_tokens = 13, .page_hash = page_hash});
    Listening listening = {test_allocate(1, sizeof(Results)), index};
    GenerationRequest request = {prompts + index, 1, .listen = write_down, .context = &listening};
    Prompt urgent = {tokens, LENGTH, "", .readout.kind = OUTPUT_NONE};
    Generation *generation = NULL;

    EXPECT_OK(generation_create(engine, &request, &generation));
    EXPECT_OK(generation_start(generation));
    run_passes(engine, 2);
    EXPECT_OK(generate(engine, &urgent, 1, &(Listening){listening.results}));
    ck_assert_uint_eq(engine_statistics(engine).preemptions, 1);
    ck_assert_uint_eq(listening.results->value_counts[index], 0);

    run_passes(engine, 5);
    ck_assert_uint_eq(listening.results->value_counts[index], alone->value_counts[index]);
    ck_assert_mem_eq(listening.results->values[index], alone->values[index], sizeof *alone->values);
    generation_destroy(generation);
    rig_close(engine);
}

START_TEST(pooling_keeps_its_bits_in_chunks_and_under_preemption)
{
    make_model(false);
    const Prompt *prompts = make_prompts();
    const Results *alone = run_one_by_one(prompts);

    for (int has_cache = 0; has_cache < 2; has_cache++) {
        HashFunction page_hash = has_cache ? hash_once : NULL;
        Listening together = {test_allocate(1, sizeof(Results))};
        Engine *engine = open_engine((EngineOptions){.kv_tokens = 144,
                                                     .step_outputs = PROMPTS,
                                                     .prefill_tokens = has_cache ? 5 : 7,
                                                     .page_hash = page_hash});

        EXPECT_OK(generate(engine, prompts, PROMPTS, &together));
        ck_assert(memcmp((const char *)together.results, (const char *)alone, sizeof *alone) == 0);
        rig_close(engine);

        expect_same_when_preempted(prompts, POOLING_WEIGHTED_MEAN, alone, page_hash);
        expect_same_when_preempted(prompts, POOLED, alone, page_hash);
    }
}
END_TEST

static Status run_prompt(Engine *engine, const char *adapter, Readout readout, bool scores_prompt)
{
    Prompt prompt = {tokens, LENGTH, adapter, .readout = readout, .scores_prompt = scores_prompt};

    return generate(engine, &prompt, 1, &(Listening){test_allocate(1, sizeof(Results))});
}

START_TEST(what_cannot_be_given_is_refused)
{
    make_model(false);
    Engine *engine = open_engine((EngineOptions){0});
    Readout scores = readout_of(OUTPUT_SCORES);
    StepRow rows[] = {make_row(engine, 0, &plain, OUTPUT_SCORES),
                      make_row(engine, 1, &classifier, OUTPUT_SCORES)};

    EXPECT_OK(step_run(engine, &(Step){"", .rows = rows, .row_count = COUNT_OF(rows)}));
    EXPECT_FAILURE(rows[0].status, STATUS_FAILED_PRECONDITION, "neither the adapter nor the base");
    EXPECT_OK(rows[1].status);
    ck_assert_uint_eq(rows[0].value_count, 0);

    EXPECT_FAILURE(run_prompt(engine, "", scores, false), STATUS_FAILED_PRECONDITION,
                   "has no score head");
    EXPECT_FAILURE(run_prompt(engine, classifier_name.text, scores, true), STATUS_INVALID_ARGUMENT,
                   "logprobs");
    EXPECT_FAILURE(run_prompt(engine, "", (Readout){OUTPUT_YES_NO, .no_token = VOCAB}, false),
                   STATUS_INVALID_ARGUMENT, "outside the vocabulary");
    EXPECT_FAILURE(run_prompt(engine, "", (Readout){OUTPUT_HIDDEN, {POOLING_MEAN, LENGTH}}, false),
                   STATUS_INVALID_ARGUMENT, "nothing to pool");
    rig_close(engine);
}
END_TEST

START_TEST(values_that_overflow_fail_only_their_row)
{
    make_model(false);
    for (size_t site = 0; site < plain.site_count; site++) {
        plain.updates[site].scale *= 1e30F;
    }

    Engine *engine = open_engine((EngineOptions){0});
    StepRow rows[] = {make_row(engine, 0, &plain, OUTPUT_HIDDEN),
                      make_row(engine, 1, NULL, OUTPUT_HIDDEN)};

    EXPECT_OK(step_run(engine, &(Step){"", .rows = rows, .row_count = COUNT_OF(rows)}));
    EXPECT_FAILURE(rows[0].status, STATUS_INTERNAL, "not finite");
    EXPECT_OK(rows[1].status);
    EXPECT_FAILURE(run_prompt(engine, digest_hex(&plain.digest).text,
                              (Readout){OUTPUT_HIDDEN, {POOLING_MAX}}, false),
                   STATUS_INTERNAL, "not finite");
    rig_close(engine);
}
END_TEST

START_TEST(a_base_without_an_lm_head_gives_only_values)
{
    make_model(true);
    Engine *engine = open_engine((EngineOptions){0});
    StepRow row = make_row(engine, 0, NULL, OUTPUT_TOKEN);
    StatusCode code = STATUS_FAILED_PRECONDITION;

    ck_assert_str_ne(engine_info(engine)->model.backend->numerics, "");
    EXPECT_FAILURE(run_row(engine, &row), code, "lm_head");
    EXPECT_FAILURE(run_prompt(engine, "", readout_of(OUTPUT_TOKEN), false), code, "lm_head");
    EXPECT_FAILURE(run_prompt(engine, "", readout_of(OUTPUT_YES_NO), false), code, "lm_head");
    EXPECT_FAILURE(run_prompt(engine, "", readout_of(OUTPUT_NONE), true), code, "lm_head");

    EXPECT_OK(run_prompt(engine, "", readout_of(OUTPUT_NONE), false));
    EXPECT_OK(run_prompt(engine, "", readout_of(OUTPUT_HIDDEN), false));
    EXPECT_OK(run_prompt(engine, classifier_name.text, readout_of(OUTPUT_SCORES), false));
    rig_close(engine);
}
END_TEST

void add_tests(TCase *tests)
{
    skip_without_device();
    tcase_add_test(tests, all_kinds_share_a_pass_and_follow_from_the_hidden_state);
    tcase_add_test(tests, pooling_keeps_its_bits_in_chunks_and_under_preemption);
    tcase_add_test(tests, what_cannot_be_given_is_refused);
    tcase_add_test(tests, values_that_overflow_fail_only_their_row);
    tcase_add_test(tests, a_base_without_an_lm_head_gives_only_values);
}
