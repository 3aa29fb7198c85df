/* Hidden states and scores through libpolylora, against those of transformers and PEFT. */
#include <jansson.h>
#include <math.h>
#include <polylora.h>

#include "tests/harness/suite.h"

#define FOLDER FIXTURES "/heads/causal"
#define UNWRITTEN 77.0F

enum {
    MAX_TOKENS = 64,
    HIDDEN_SIZE = 40,
    VOCAB_SIZE = 300,
};

static pl_model *model;
static pl_adapter *classifier;
static json_t *golden;

static void set_up(void)
{
    pl_model_options options = {sizeof options, "cpu", 1, "f32", 256};

    ck_assert_int_eq(pl_model_load(FOLDER "/model", &options, &model).code, PL_OK);
    ck_assert_int_eq(
        pl_adapter_load(model, FOLDER "/adapters/three-labels", NULL, &classifier).code, PL_OK);
    golden = json_load_file(FOLDER "/golden.json", 0, NULL);
    ck_assert_ptr_nonnull(golden);
}

static void tear_down(void)
{
    json_decref(golden);
    pl_model_free(model);
}

typedef struct {
    uint32_t tokens[MAX_TOKENS];
    float values[HIDDEN_SIZE + 1];
    const json_t *expected;
} Example;

/* Makes a row of the first golden input that `name` has in its list `field`. */
static pl_row row_of(const char *name, const char *field, pl_kind kind, Example *example)
{
    const json_t *first = json_array_get(json_object_get(json_object_get(golden, name), field), 0);
    const json_t *tokens = json_object_get(first, "tokens");

    ck_assert_uint_le(json_array_size(tokens), MAX_TOKENS);
    for (size_t index = 0; index < json_array_size(tokens); index++) {
        example->tokens[index] = (uint32_t)json_integer_value(json_array_get(tokens, index));
    }
    for (size_t index = 0; index <= HIDDEN_SIZE; index++) {
        example->values[index] = UNWRITTEN;
    }
    example->expected = json_object_get(first, "values");
    return (pl_row){
        sizeof(pl_row),           kind, 0, example->tokens, json_array_size(tokens), .kind = kind,
        .values = example->values};
}

static void expect_golden_values(const Example *example, size_t count)
{
    double errors = 0;
    double squares = 0;

    ck_assert_uint_eq(json_array_size(example->expected), count);
    for (size_t index = 0; index < count; index++) {
        double expected = json_number_value(json_array_get(example->expected, index));

        errors += pow((double)example->values[index] - expected, 2);
        squares += expected * expected;
    }
    ck_assert(sqrt(errors / squares) < 1e-4);
    ck_assert(example->values[count] == UNWRITTEN);
}

START_TEST(rows_of_each_kind_share_a_call)
{
    Example examples[3];
    pl_row rows[] = {row_of("base", "hidden", PL_KIND_HIDDEN_STATE, &examples[0]),
                     row_of("three-labels", "scores", PL_KIND_SCORES, &examples[1]),
                     row_of("base", "hidden", PL_KIND_TOKEN, &examples[2])};
    pl_adapter *adapters[] = {NULL, classifier, NULL};
    pl_model_info info = {sizeof info};
    float logits[3][VOCAB_SIZE];
    uint32_t token = UINT32_MAX;

    rows[0].sampled_tokens = &token;
    ck_assert_int_eq(pl_model_get_info(model, &info).code, PL_OK);
    ck_assert_int_eq(pl_forward_with_adapters(model, rows, adapters, 3, logits[0], NULL).code,
                     PL_OK);

    expect_golden_values(&examples[0], info.hidden_size);
    expect_golden_values(&examples[1], pl_adapter_label_count(classifier));
    ck_assert(info.label_count == 0 && token == UINT32_MAX && examples[2].values[0] == UNWRITTEN);
    ck_assert(isnan(logits[0][0]) && isnan(logits[1][0]) && isfinite(logits[2][0]));
}
END_TEST

START_TEST(a_row_that_fails_writes_no_values)
{
    Example example;
    pl_row row = row_of("base", "hidden", PL_KIND_SCORES, &example);

    ck_assert_int_eq(pl_forward(model, &row, 1, NULL, NULL).code, PL_FAILED_PRECONDITION);
    row.kind = (pl_kind)3;
    ck_assert_int_eq(pl_forward(model, &row, 1, NULL, NULL).code, PL_INVALID_ARGUMENT);
    ck_assert(example.values[0] == UNWRITTEN);
}
END_TEST

START_TEST(a_row_from_a_header_without_kinds_gives_a_token)
{
    Example example;
    pl_row row = row_of("base", "hidden", PL_KIND_HIDDEN_STATE, &example);
    uint32_t token = UINT32_MAX;

    row.size = offsetof(pl_row, kind);
    row.sampled_tokens = &token;
    ck_assert_int_eq(pl_forward(model, &row, 1, NULL, NULL).code, PL_OK);
    ck_assert(token < VOCAB_SIZE && example.values[0] == UNWRITTEN);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, rows_of_each_kind_share_a_call);
    tcase_add_test(tests, a_row_that_fails_writes_no_values);
    tcase_add_test(tests, a_row_from_a_header_without_kinds_gives_a_token);
}
