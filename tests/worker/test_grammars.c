/* The cache of grammars, and constraints through the C library. */
#include "common/cancellation.h"
#include "tests/support/suite.h"
#include "worker/constraints/answer_tag.h"
#include "worker/constraints/grammars.h"
#include "worker/include/polylora.h"

static const TokenBytes tokens[] = {{0, 1}, {1, 1}};
static const Vocabulary vocabulary = {{tokens, COUNT_OF(tokens), "ab"}};

static Status get(Grammars *grammars, const char *text, const Grammar **grammar)
{
    json_t *tag = tag_of_text(text_of(text));
    Status status = grammars_get(grammars, &vocabulary, tag, grammar);

    json_decref(tag);
    return status;
}

START_TEST(a_grammar_is_shared_and_gives_way_only_once_nobody_holds_it)
{
    Grammars *grammars = NULL;
    const Grammar *first = NULL;
    const Grammar *again = NULL;
    const Grammar *other = NULL;

    EXPECT_OK(grammars_create(COUNT_OF(tokens), 1, &grammars));
    EXPECT_OK(get(grammars, "ab", &first));
    EXPECT_OK(get(grammars, "ab", &again));
    ck_assert_ptr_eq(first, again);

    grammars_release(grammars, first);
    EXPECT_FAILURE(get(grammars, "ba", &other), STATUS_RESOURCE_EXHAUSTED, "other requests");
    grammars_release(grammars, again);
    EXPECT_OK(get(grammars, "ba", &other));

    grammars_release(grammars, other);
    grammars_destroy(grammars);
}
END_TEST

static Status has_gone(void *context)
{
    (void)context;
    return failure(STATUS_CANCELLED, "the caller has gone");
}

START_TEST(a_compile_ends_with_its_caller)
{
    char *text = test_allocate(50001, 1);
    Grammars *grammars = NULL;
    const Grammar *grammar = NULL;

    memset(text, 'a', 50000);
    EXPECT_OK(grammars_create(COUNT_OF(tokens), SIZE_MAX, &grammars));
    cancellation_set((Cancellation){has_gone});
    EXPECT_FAILURE(get(grammars, text, &grammar), STATUS_CANCELLED, "has gone");
    grammars_destroy(grammars);
}
END_TEST

static bool collect(void *texts, const pl_output *output)
{
    EXPECT_OK(buffer_append((Buffer *)texts + output->index, output->text, output->text_size));
    return output->finish == PL_FINISH_NONE || output->finish == PL_FINISH_STOP;
}

START_TEST(the_library_takes_each_kind)
{
    static const char *const expected[] = {"[true]", "é7", "(x)", "yes"};
    const size_t size = sizeof(pl_prompt);
    pl_prompt prompts[] = {
        {size, "Hi", .json_schema = "{\"const\": [true]}"},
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
    tcase_add_test(tests, a_grammar_is_shared_and_gives_way_only_once_nobody_holds_it);
    tcase_add_test(tests, a_compile_ends_with_its_caller);
    tcase_add_test(tests, the_library_takes_each_kind);
}
