/* The experts that each token took, through libpolylora. */
#include <polylora.h>
#include <string.h>

#include "tests/harness/suite.h"

enum {
    LAYERS = 3, /* The second is dense. */
    EXPERTS = 5,
    CHOSEN = 3,
    PROMPT = 20,
    ANSWER = 6,
    START = 4,
    UNWRITTEN = 0x7777,
};

typedef struct {
    uint32_t tokens[PROMPT + ANSWER];
    size_t token_count;
    uint16_t experts[PROMPT + ANSWER][LAYERS][CHOSEN];
    size_t routed_count;
} Rollout;

static pl_model *load(const char *folder)
{
    pl_model_options options = {sizeof options, "cpu", 1, "f32", 256};
    pl_model *model = NULL;

    ck_assert_int_eq(pl_model_load(folder, &options, &model).code, PL_OK);
    return model;
}

static Rollout start_rollout(void)
{
    Rollout rollout = {.token_count = PROMPT};

    for (uint32_t index = 0; index < PROMPT; index++) {
        rollout.tokens[index] = 3 + 4 * index;
    }
    memset(rollout.experts, UNWRITTEN & 0xFF, sizeof rollout.experts);
    return rollout;
}

static bool keep_output(void *context, const pl_output *output)
{
    Rollout *rollout = context;

    ck_assert_uint_le(rollout->routed_count + output->routed_token_count, PROMPT + ANSWER);
    if (output->routed_token_count > 0) {
        memcpy(rollout->experts[rollout->routed_count], output->routed_experts,
               output->routed_token_count * sizeof rollout->experts[0]);
        rollout->routed_count += output->routed_token_count;
    }
    for (size_t index = 0; index < output->token_count; index++) {
        rollout->tokens[rollout->token_count++] = output->tokens[index];
    }
    return true;
}

START_TEST(a_row_and_an_answer_give_the_same_experts)
{
    pl_model *model = load(FIXTURES "/qwen3-moe/model");
    pl_model_info info = {sizeof info};
    Rollout generated = start_rollout();
    Rollout forwarded = start_rollout();
    pl_prompt prompt = {sizeof prompt, NULL, generated.tokens, PROMPT, ANSWER, .ignore_eos = true};
    pl_row row = {sizeof row, .tokens = generated.tokens, .token_count = PROMPT + ANSWER - 1};

    prompt.return_routed_experts = true;
    prompt.routed_experts_start = row.routed_experts_start = START;
    row.routed_experts = &forwarded.experts[0][0][0];
    ck_assert_int_eq(pl_model_get_info(model, &info).code, PL_OK);
    ck_assert_int_eq(
        pl_generate_with_adapters(model, &prompt, NULL, 1, keep_output, &generated).code, PL_OK);
    ck_assert_int_eq(pl_forward(model, &row, 1, NULL, NULL).code, PL_OK);

    ck_assert(info.layer_count == LAYERS && info.expert_count == EXPERTS &&
              info.experts_per_token == CHOSEN);
    ck_assert_uint_eq(generated.routed_count, row.token_count - START);
    ck_assert_mem_eq(generated.experts, forwarded.experts, sizeof generated.experts);
    for (size_t token = 0; token < generated.routed_count; token++) {
        const uint16_t *last = forwarded.experts[token][LAYERS - 1];

        ck_assert(last[0] < EXPERTS && last[1] < EXPERTS && last[0] != last[1]);
    }
    pl_model_free(model);
}
END_TEST

START_TEST(a_dense_model_fails_a_row_that_asks)
{
    pl_model *model = load(FIXTURES "/llama/model");
    Rollout rollout = start_rollout();
    pl_row row = {sizeof row, .tokens = rollout.tokens, .token_count = PROMPT,
                  .routed_experts = &rollout.experts[0][0][0]};

    ck_assert_int_eq(pl_forward(model, &row, 1, NULL, NULL).code, PL_FAILED_PRECONDITION);

    /* A program that was built with an older header cannot ask. */
    row.size = offsetof(pl_row, routed_experts);
    ck_assert_int_eq(pl_forward(model, &row, 1, NULL, NULL).code, PL_OK);
    ck_assert_uint_eq(rollout.experts[0][0][0], UNWRITTEN);
    pl_model_free(model);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_row_and_an_answer_give_the_same_experts);
    tcase_add_test(tests, a_dense_model_fails_a_row_that_asks);
}
