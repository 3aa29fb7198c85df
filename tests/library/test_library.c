/* libpolylora as a host sees it: the public header and the shared library. */
#include <fenv.h>
#include <math.h>
#include <polylora.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "loader/files/safetensors.h"
#include "tests/harness/suite.h"

#define FIXTURE FIXTURES "/llama/"

#define EXPECT_CODE(expression, wanted, words)                                                \
    do {                                                                                      \
        pl_status got = (expression);                                                         \
        ck_assert_msg(got.code == (wanted) && strstr(got.message, words), "%s", got.message); \
    } while (0)
#define EXPECT_FINE(expression) EXPECT_CODE(expression, PL_OK, "")

enum {
    VOCAB = 331,
    DECODE_STEPS = 3,
    GREEDY_TOKENS = 12,
};

typedef struct {
    float values[VOCAB];
} Logits;

/* One row of the golden file. */
typedef struct {
    const uint32_t *tokens;
    size_t count;
    const Logits *logits; /* Of the last DECODE_STEPS + 1 positions. */
    const uint32_t *greedy;
} Golden;

static const uint32_t some_tokens[] = {5, 6, 7, 8};

static pl_model *model;
static pl_adapter *adapters[3]; /* a, b and none. */
static Golden goldens[3];

/* Copies the tensor called `prefix` + `suffix`. */
static Text golden_tensor(Text file, const Safetensors *index, const char *prefix,
                          const char *suffix)
{
    for (const SafetensorsEntry *entry = index->entries;; entry++) {
        if (starts_with(entry->name, prefix) && strcmp(entry->name + strlen(prefix), suffix) == 0) {
            void *copy = test_allocate(entry->size, 1);
            return (Text){memcpy(copy, file.data + entry->offset, entry->size), entry->size};
        }
    }
}

static void read_goldens(void)
{
    static const char *const names[] = {"a", "b", "base"};
    Buffer contents = {0};
    Safetensors index = {0};

    EXPECT_OK(file_read_all(FIXTURE "golden.safetensors", MEBIBYTE, &contents));
    Text file = text_of_buffer(&contents);
    EXPECT_OK(safetensors_parse(file, &index));

    for (size_t row = 0; row < COUNT_OF(names); row++) {
        Text tokens = golden_tensor(file, &index, names[row], ".tokens");
        goldens[row] = (Golden){
            .tokens = (const uint32_t *)tokens.data,
            .count = tokens.size / sizeof(uint32_t),
            .logits = (const Logits *)golden_tensor(file, &index, names[row], ".logits").data,
            .greedy = (const uint32_t *)golden_tensor(file, &index, names[row], ".greedy").data,
        };
    }
    safetensors_free(&index);
    buffer_free(&contents);
}

static pl_model *load_model(void)
{
    pl_model_options options = {.size = sizeof options, .kv_tokens = 1024};
    pl_model *loaded = NULL;

    EXPECT_FINE(pl_model_load(FIXTURE "model", &options, &loaded));
    return loaded;
}

static void set_up(void)
{
    read_goldens();
    model = load_model();
    EXPECT_FINE(pl_adapter_load(model, FIXTURE "adapters/a", NULL, &adapters[0]));
    EXPECT_FINE(pl_adapter_load(model, FIXTURE "adapters/b", NULL, &adapters[1]));
}

static void tear_down(void)
{
    pl_model_info info = {.size = sizeof info};

    for (uint64_t id = 0; id < 4; id++) {
        EXPECT_FINE(pl_release_sequence(model, id));
    }
    EXPECT_FINE(pl_model_get_info(model, &info));
    ck_assert_uint_eq(info.vocab_size, VOCAB);
    ck_assert_uint_eq(info.free_pages, info.total_pages);
    pl_model_free(model);
}

static double relative_error(const Logits *actual, const Logits *expected)
{
    double difference = 0;
    double size = 0;

    for (size_t token = 0; token < VOCAB; token++) {
        difference += pow((double)actual->values[token] - expected->values[token], 2);
        size += pow(expected->values[token], 2);
    }
    return sqrt(difference / size);
}

static pl_row some_row(uint64_t id)
{
    return (pl_row){sizeof(pl_row), id, 0, some_tokens, COUNT_OF(some_tokens)};
}

static Logits plain_forward(pl_model *chosen_model)
{
    pl_row row = some_row(0);
    Logits logits;

    EXPECT_FINE(pl_forward(chosen_model, &row, 1, logits.values, NULL));
    return logits;
}

static Logits forward_with(pl_adapter *adapter, uint64_t id)
{
    pl_row row = some_row(id);
    Logits logits;

    EXPECT_FINE(pl_forward_with_adapters(model, &row, &adapter, 1, logits.values, NULL));
    return logits;
}

static bool same_bits(Logits first, Logits second)
{
    return text_equals((Text){(char *)&first, sizeof first},
                       (Text){(char *)&second, sizeof second});
}

START_TEST(a_mixed_batch_matches_the_reference_whatever_is_active)
{
    pl_row rows[3];
    Logits logits[3];

    EXPECT_FINE(pl_set_active_adapter(model, adapters[_i]));
    for (size_t step = 0; step <= DECODE_STEPS; step++) {
        for (size_t row = 0; row < 3; row++) {
            size_t end = goldens[row].count - DECODE_STEPS + step;
            size_t start = step == 0 ? 0 : end - 1;
            rows[row] =
                (pl_row){sizeof(pl_row), row, start, goldens[row].tokens + start, end - start};
        }

        EXPECT_FINE(pl_forward_with_adapters(model, rows, adapters, 3, (float *)logits, NULL));
        for (size_t row = 0; row < 3; row++) {
            expect_close(relative_error(&logits[row], &goldens[row].logits[step]), 0, 1e-4);
        }
    }
}
END_TEST

START_TEST(a_bare_file_needs_its_alpha_stated)
{
    char folder[] = "/tmp/polylora-bare-XXXXXX";
    char path[sizeof folder + 32];
    pl_adapter_options options = {sizeof options};
    pl_adapter *bare = NULL;

    ck_assert_ptr_nonnull(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/b.safetensors", folder);
    ck_assert_int_eq(symlink(FIXTURE "adapters/b/adapter_model.safetensors", path), 0);
    EXPECT_CODE(pl_adapter_load(model, path, &options, &bare), PL_INVALID_ARGUMENT, "alpha");

    options.alpha_is_rank = true;
    EXPECT_FINE(pl_adapter_load(model, path, &options, &bare));
    ck_assert(!same_bits(forward_with(bare, 0), forward_with(adapters[1], 0)));

    options.alpha = 8;
    EXPECT_FINE(pl_adapter_load(model, path, &options, &bare));
    ck_assert(same_bits(forward_with(bare, 0), forward_with(adapters[1], 0)));
    ck_assert(unlink(path) == 0 && rmdir(folder) == 0);
}
END_TEST

START_TEST(switching_the_active_adapter_leaves_nothing_behind)
{
    /* b lacks five of a's seven projections, and a whole layer. */
    pl_model *fresh = load_model();
    pl_adapter *only_b = NULL;
    Logits base = plain_forward(fresh);

    EXPECT_FINE(pl_adapter_load(fresh, FIXTURE "adapters/b", NULL, &only_b));
    EXPECT_FINE(pl_set_active_adapter(fresh, only_b));
    Logits with_b = plain_forward(fresh);
    EXPECT_CODE(pl_set_active_adapter(model, only_b), PL_INVALID_ARGUMENT, "another model");
    pl_model_free(fresh);

    EXPECT_FINE(pl_set_active_adapter(model, adapters[0]));
    Logits with_a = plain_forward(model);
    ck_assert(!same_bits(with_a, base) && !same_bits(with_b, base));
    ck_assert(same_bits(with_a, forward_with(adapters[0], 0)));
    ck_assert(same_bits(base, forward_with(NULL, 0)));

    EXPECT_FINE(pl_set_active_adapter(model, adapters[1]));
    ck_assert(same_bits(with_b, plain_forward(model)));

    pl_adapter_free(adapters[1]);
    ck_assert(same_bits(with_b, plain_forward(model)));

    EXPECT_FINE(pl_set_active_adapter(model, NULL));
    ck_assert(same_bits(base, plain_forward(model)));
}
END_TEST

static Logits load_and_run(void)
{
    pl_model *own = load_model();
    pl_adapter *adapter = NULL;

    EXPECT_FINE(pl_adapter_load(own, FIXTURE "adapters/rslora", NULL, &adapter));
    EXPECT_FINE(pl_set_active_adapter(own, adapter));
    Logits logits = plain_forward(own);
    pl_model_free(own);
    return logits;
}

START_TEST(the_hosts_rounding_mode_changes_no_bit)
{
    Logits usual = load_and_run();

    fesetround(FE_UPWARD);
    ck_assert(same_bits(load_and_run(), usual));
    ck_assert_int_eq(fegetround(), FE_UPWARD);
}
END_TEST

START_TEST(a_bad_row_has_its_own_status)
{
    pl_row rows[] = {some_row(0), some_row(1)};
    pl_status statuses[2];
    Logits logits[2];

    rows[0].position = 3;
    EXPECT_CODE(pl_forward(model, rows, 2, (float *)logits, statuses), PL_OUT_OF_RANGE, "row 0");
    EXPECT_CODE(statuses[0], PL_OUT_OF_RANGE, "position 3");
    EXPECT_FINE(statuses[1]);
    ck_assert(isnan(logits[0].values[0]) && same_bits(logits[1], plain_forward(model)));
}
END_TEST

START_TEST(structs_may_be_older_or_newer_than_the_library)
{
    struct {
        pl_row row;
        size_t future;
    } newer[] = {{some_row(0)}, {some_row(1)}};
    Logits logits[2];

    newer[0].row.size = newer[1].row.size = sizeof newer[0];
    EXPECT_FINE(pl_forward(model, &newer[0].row, 2, (float *)logits, NULL));
    ck_assert(same_bits(logits[1], plain_forward(model)));

    newer[1].future = 1;
    EXPECT_CODE(pl_forward(model, &newer[0].row, 2, NULL, NULL), PL_UNIMPLEMENTED, "field");
    newer[0].row.size = 0;
    EXPECT_CODE(pl_forward(model, &newer[0].row, 1, NULL, NULL), PL_INVALID_ARGUMENT, "sizeof");

    pl_model_info older = {.size = offsetof(pl_model_info, max_context), .max_context = 7};
    EXPECT_FINE(pl_model_get_info(model, &older));
    ck_assert(older.vocab_size == VOCAB && older.max_context == 7);
}
END_TEST

/* As the first release's header has it. */
typedef struct {
    size_t size;
    uint64_t sequence_id;
    size_t position;
    const uint32_t *tokens;
    size_t token_count;
} FirstRow;

START_TEST(rows_of_the_first_release_have_one_output_each)
{
    FirstRow rows[] = {{sizeof rows[0], 0, 0, some_tokens, COUNT_OF(some_tokens)},
                       {sizeof rows[0], 1, 0, some_tokens, COUNT_OF(some_tokens)}};
    Logits logits[2];

    EXPECT_FINE(pl_forward(model, (const pl_row *)rows, 2, (float *)logits, NULL));
    ck_assert(same_bits(logits[0], logits[1]) && same_bits(logits[1], plain_forward(model)));
}
END_TEST

static double logprob_of(const Logits *logits, uint32_t token)
{
    double total = 0;

    for (size_t other = 0; other < VOCAB; other++) {
        total += exp((double)logits->values[other]);
    }
    return logits->values[token] - log(total);
}

START_TEST(a_row_gives_as_many_outputs_as_it_asks_for)
{
    enum {
        OUTPUTS = DECODE_STEPS + 1
    };
    const Golden *golden = &goldens[2];
    uint32_t sampled[OUTPUTS];
    float next_logprobs[OUTPUTS - 1];
    size_t cached = SIZE_MAX;
    Logits logits[1 + OUTPUTS];
    pl_row chunk = {
        sizeof chunk, 2, 0, golden->tokens, 32, .no_output = true, .cached_tokens = &cached};
    pl_row rows[] = {some_row(0),
                     chunk,
                     {sizeof chunk, 1, 0, golden->tokens, golden->count, OUTPUTS,
                      .sampled_tokens = sampled, .next_logprobs = next_logprobs}};

    EXPECT_FINE(pl_forward(model, rows, COUNT_OF(rows), (float *)logits, NULL));
    ck_assert(same_bits(logits[0], plain_forward(model)) && cached == 0);
    ck_assert_uint_eq(sampled[OUTPUTS - 1], golden->greedy[0]);

    for (size_t index = 0; index < OUTPUTS; index++) {
        expect_close(relative_error(&logits[1 + index], &golden->logits[index]), 0, 1e-4);
    }
    for (size_t index = 0; index + 1 < OUTPUTS; index++) {
        uint32_t next = golden->tokens[golden->count - OUTPUTS + index + 1];
        expect_close(next_logprobs[index], logprob_of(&golden->logits[index], next), 1e-4);
    }

    EXPECT_FINE(pl_forward(model, &chunk, 1, NULL, NULL));
    ck_assert_uint_eq(cached, 32);
}
END_TEST

START_TEST(a_row_gives_its_logits_in_bf16_and_the_top_ones)
{
    enum {
        TOP = 3
    };
    Logits full = plain_forward(model);
    const float *logits = (const float *)&full;
    uint16_t rounded[sizeof full / sizeof(float)];
    uint32_t tokens[TOP];
    float top[TOP];
    pl_row row = some_row(0);

    row.bf16_logits = rounded;
    row.top_logit_count = TOP;
    row.top_tokens = tokens;
    ck_assert_int_eq(pl_forward(model, &row, 1, NULL, NULL).code, PL_INVALID_ARGUMENT);
    row.top_logits = top;
    EXPECT_FINE(pl_forward(model, &row, 1, NULL, NULL));

    for (size_t token = 0; token < COUNT_OF(rounded); token++) {
        ck_assert(fabsf(dtype_load(DTYPE_BF16, rounded, token) - logits[token]) <=
                  fabsf(logits[token]) * 0x1p-8F);
    }
    for (size_t place = 0; place < TOP; place++) {
        size_t higher = 0;

        for (size_t token = 0; token < COUNT_OF(rounded); token++) {
            higher += logits[token] > top[place];
        }
        ck_assert(higher == place && top[place] == logits[tokens[place]]);
    }

    row.top_logit_count = COUNT_OF(rounded) + 1;
    ck_assert_int_eq(pl_forward(model, &row, 1, NULL, NULL).code, PL_INVALID_ARGUMENT);
}
END_TEST

START_TEST(rows_sample_by_their_seed_and_outputs_have_a_limit)
{
    pl_model_info info = {.size = sizeof info};
    uint32_t sampled[3][COUNT_OF(some_tokens)];
    pl_row rows[3];

    for (size_t index = 0; index < COUNT_OF(rows); index++) {
        rows[index] = some_row(index);
        rows[index].output_count = COUNT_OF(some_tokens);
        rows[index].temperature = 50;
        rows[index].use_seed = true;
        rows[index].seed = index / 2;
        rows[index].sampled_tokens = sampled[index];
    }
    EXPECT_FINE(pl_forward(model, rows, COUNT_OF(rows), NULL, NULL));
    ck_assert_mem_eq(sampled[0], sampled[1], sizeof sampled[0]);
    ck_assert_mem_ne(sampled[0], sampled[2], sizeof sampled[0]);

    EXPECT_FINE(pl_model_get_info(model, &info));
    ck_assert_uint_eq(info.max_outputs, 256);
    rows[0].output_count = SIZE_MAX;
    EXPECT_CODE(pl_forward(model, rows, 2, NULL, NULL), PL_RESOURCE_EXHAUSTED, "limit of 256");
}
END_TEST

START_TEST(int8_is_near_the_stored_weights_and_not_the_same)
{
    pl_model_options options = {.size = sizeof options, .kv_tokens = 64, .quantize = "int4"};
    pl_model *rounded = NULL;

    EXPECT_CODE(pl_model_load(FIXTURE "model", &options, &rounded), PL_INVALID_ARGUMENT, "int4");
    options.quantize = "int8";
    EXPECT_FINE(pl_model_load(FIXTURE "model", &options, &rounded));

    Logits actual = plain_forward(rounded);
    Logits expected = plain_forward(model);
    ck_assert(relative_error(&actual, &expected) > 0);
    ck_assert(relative_error(&actual, &expected) < 0.05);
    pl_model_free(rounded);

    options.quantize_activations = "int8";
    EXPECT_FINE(pl_model_load(FIXTURE "model", &options, &rounded));

    Logits in_integers = plain_forward(rounded);
    ck_assert(relative_error(&in_integers, &actual) > 0);
    ck_assert(relative_error(&in_integers, &expected) < 0.05);
    pl_model_free(rounded);
}
END_TEST

START_TEST(null_arguments_and_missing_files_are_errors)
{
    pl_model *none = NULL;
    pl_adapter *adapter = NULL;

    EXPECT_CODE(pl_model_load("/no/such/model", NULL, &none), PL_NOT_FOUND, "/no/such/model");
    EXPECT_CODE(pl_model_load(NULL, NULL, &none), PL_INVALID_ARGUMENT, "name");
    EXPECT_CODE(pl_adapter_load(model, FIXTURE "model", NULL, &adapter), PL_INVALID_ARGUMENT,
                "adapter_config.json");
    EXPECT_CODE(pl_forward(NULL, NULL, 0, NULL, NULL), PL_INVALID_ARGUMENT, "model");
    EXPECT_CODE(pl_forward(model, NULL, 1, NULL, NULL), PL_INVALID_ARGUMENT, "rows");
    ck_assert(none == NULL && adapter == NULL);
}
END_TEST

typedef struct {
    uint32_t tokens[3][GREEDY_TOKENS];
    size_t counts[3];
    size_t finished;
    size_t patience; /* Outputs before it declines. */
} Collected;

static bool collect(void *context, const pl_output *output)
{
    Collected *collected = context;

    EXPECT_CODE(pl_release_sequence(model, 0), PL_FAILED_PRECONDITION, "callback");
    for (size_t index = 0; index < output->token_count; index++) {
        collected->tokens[output->index][collected->counts[output->index]++] =
            output->tokens[index];
    }
    collected->finished += output->finish == PL_FINISH_LENGTH;
    return --collected->patience > 0;
}

START_TEST(generation_matches_the_reference_and_can_be_declined)
{
    pl_prompt prompts[3];
    Collected all = {.patience = SIZE_MAX};
    Collected few = {.patience = 4};

    for (size_t row = 0; row < 3; row++) {
        prompts[row] = (pl_prompt){sizeof(pl_prompt),  NULL,          goldens[row].tokens,
                                   goldens[row].count, GREEDY_TOKENS, .ignore_eos = true};
    }

    EXPECT_FINE(pl_set_active_adapter(model, adapters[0]));
    EXPECT_FINE(pl_generate_with_adapters(model, prompts, adapters, 3, collect, &all));
    ck_assert_uint_eq(all.finished, 3);
    for (size_t row = 0; row < 3; row++) {
        ck_assert_mem_eq(all.tokens[row], goldens[row].greedy, sizeof all.tokens[row]);
    }

    EXPECT_CODE(pl_generate_with_adapters(model, prompts, adapters, 3, collect, &few), PL_CANCELLED,
                "callback");
    ck_assert_uint_eq(few.counts[0] + few.counts[1] + few.counts[2], 4);
}
END_TEST

START_TEST(text_goes_there_and_back)
{
    const char text[] = "the\0 fox 🙂";
    uint32_t tokens[32];
    char decoded[32];
    size_t count = 0;
    size_t size = 0;

    EXPECT_CODE(pl_tokenize(model, text, sizeof text, true, NULL, 0, &count), PL_OUT_OF_RANGE, "");
    EXPECT_FINE(pl_tokenize(model, text, sizeof text, true, tokens, count, &count));
    ck_assert_uint_eq(tokens[0], 1);

    EXPECT_FINE(pl_detokenize(model, tokens, count, decoded, sizeof decoded, &size));
    ck_assert(text_equals((Text){decoded, size}, (Text){text, sizeof text}));
}
END_TEST

typedef struct {
    uint64_t id;
    Logits expected;
    bool agreed;
} Caller;

static void *load_run_and_free(void *argument)
{
    Caller *caller = argument;
    pl_row row = some_row(caller->id);

    for (size_t round = 0; round < 20; round++) {
        pl_adapter *adapter = NULL;
        Logits logits = {0};

        pl_adapter_load(model, FIXTURE "adapters/a", NULL, &adapter);
        pl_forward_with_adapters(model, &row, &adapter, 1, logits.values, NULL);
        pl_adapter_free(adapter);
        caller->agreed = caller->agreed && same_bits(logits, caller->expected);
    }
    return NULL;
}

START_TEST(threads_may_share_a_model)
{
    Caller callers[4];
    pthread_t threads[4];

    for (size_t index = 0; index < 4; index++) {
        callers[index] = (Caller){index, forward_with(adapters[0], index), true};
        ck_assert_int_eq(pthread_create(&threads[index], NULL, load_run_and_free, &callers[index]),
                         0);
    }
    for (size_t index = 0; index < 4; index++) {
        pthread_join(threads[index], NULL);
        ck_assert(callers[index].agreed);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, a_mixed_batch_matches_the_reference_whatever_is_active, 0, 3);
    tcase_add_test(tests, a_bare_file_needs_its_alpha_stated);
    tcase_add_test(tests, switching_the_active_adapter_leaves_nothing_behind);
    tcase_add_test(tests, the_hosts_rounding_mode_changes_no_bit);
    tcase_add_test(tests, a_bad_row_has_its_own_status);
    tcase_add_test(tests, structs_may_be_older_or_newer_than_the_library);
    tcase_add_test(tests, rows_of_the_first_release_have_one_output_each);
    tcase_add_test(tests, a_row_gives_as_many_outputs_as_it_asks_for);
    tcase_add_test(tests, a_row_gives_its_logits_in_bf16_and_the_top_ones);
    tcase_add_test(tests, rows_sample_by_their_seed_and_outputs_have_a_limit);
    tcase_add_test(tests, int8_is_near_the_stored_weights_and_not_the_same);
    tcase_add_test(tests, null_arguments_and_missing_files_are_errors);
    tcase_add_test(tests, generation_matches_the_reference_and_can_be_declined);
    tcase_add_test(tests, text_goes_there_and_back);
    tcase_add_test(tests, threads_may_share_a_model);
}
