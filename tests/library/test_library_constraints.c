/* Constraints through the C library. */
#include "common/buffer.h"
#include "tests/harness/suite.h"
#include "worker/constraints/xgrammar/xgrammar.h"
#include "worker/include/polylora.h"

static bool collect(void *texts, const pl_output *output)
{
    EXPECT_OK(buffer_append((Buffer *)texts + output->index, output->text, output->text_size));
    return output->finish == PL_FINISH_NONE || output->finish == PL_FINISH_STOP;
}

START_TEST(the_library_takes_each_kind)
{
    static const char *const expected[] = {"true", "é7", "(x)", "yes"};
    const size_t size = sizeof(pl_prompt);
    pl_prompt prompts[] = {
        {size, "Hi", .json_schema = "{\"const\": true}"},
        {size, "Hi", .regex = "é[7]"},
        {size, "Hi", .grammar = "root ::= \"(\" \"x\" \")\""},
        {size, "Hi", .choices = expected + 3, .choice_count = 1},
    };
    Buffer texts[COUNT_OF(prompts)] = {0};
    pl_model *model = NULL;

    ck_assert_int_eq(pl_model_load(FIXTURES "/llama/model", NULL, &model).code, PL_OK);
    ck_assert_int_eq(pl_generate_with_adapters(model, prompts, NULL, 4, collect, texts).code,
                     PL_OK);
    for (size_t index = 0; index < COUNT_OF(prompts); index++) {
        ck_assert_str_eq(texts[index].data, expected[index]);
        buffer_free(&texts[index]);
    }

    prompts[0].regex = "a";
    ck_assert_int_eq(pl_generate_with_adapters(model, prompts, NULL, 1, collect, texts).code,
                     PL_INVALID_ARGUMENT);
    pl_model_free(model);
}
END_TEST

void add_tests(TCase *tests)
{
    if (failed(xg_check_presence())) {
        skip_all("this build has no XGrammar");
    }
    tcase_add_test(tests, the_library_takes_each_kind);
}
