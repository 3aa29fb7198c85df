/* Grammars in EBNF and in Lark's syntax: their costs, and the patches to XGrammar. */
#include <malloc.h>
#include <stdio.h>

#include "common/cancellation.h"
#include "tests/harness/suite.h"
#include "worker/constraints/xgrammar/grammar.h"

#define BUDGET (8 * MEBIBYTE)

/* Each ASCII character is the token with its code. Two longer tokens and a special one follow. */
enum {
    TOKEN_NF = 128,
    TOKEN_NGE_INFO,
    TOKEN_SPECIAL,
    VOCAB_SIZE,
};

static char spellings[] = {[128] = 'n', 'f', 'n', 'g', 'e', 'I', 'n',
                           'f',         'o', '"', '}', '<', 's', '>'};
static TokenBytes tokens[VOCAB_SIZE] = {
    [TOKEN_NF] = {128, 2},
    [TOKEN_NGE_INFO] = {130, 9},
    [TOKEN_SPECIAL] = {139, .special_size = 3},
};
static const Vocabulary vocabulary = {{tokens, VOCAB_SIZE, spellings}};

static Cache *cache;
static CacheEntry *entry;
static XgMatcher *matcher;

static void set_up(void)
{
    for (uint32_t token = 0; token < 128; token++) {
        spellings[token] = (char)token;
        tokens[token] = (TokenBytes){token, 1};
    }
    EXPECT_OK(cache_create(BUDGET, &cache));
}

static void tear_down(void)
{
    xg_matcher_destroy(matcher);
    cache_release(entry);
    cache_destroy(cache);
    matcher = NULL;
    entry = NULL;
}

static Status get(const char *source)
{
    cache_release(entry);
    entry = NULL;
    return grammar_get(cache, &vocabulary, &(Digest){0}, VOCAB_SIZE, "", text_of(source), &entry);
}

static void start_after(const char *source, const char *text)
{
    EXPECT_OK(get(source));
    EXPECT_OK(xg_matcher_create(grammar_compiled(entry), &matcher));
    for (; *text != '\0'; text++) {
        EXPECT_OK(xg_matcher_accept(matcher, (uint32_t)*text));
    }
}

static bool allows(uint32_t token)
{
    uint32_t mask[VOCAB_SIZE / 32 + 1];

    EXPECT_OK(xg_matcher_fill_mask(matcher, mask, &(bool){false}));
    return mask[token / 32] >> token % 32 & 1;
}

static bool is_complete(void)
{
    uint32_t mask[VOCAB_SIZE / 32 + 1];
    bool result = false;

    EXPECT_OK(xg_matcher_fill_mask(matcher, mask, &result));
    return result;
}

static const char *const nested[] = {
    "root ::= \"(\" root \")\" | \"x\"",
    "start: \"(\" start \")\" | \"x\"",
};

START_TEST(a_root_that_refers_to_itself_is_complete_only_at_the_outside)
{
    start_after(nested[_i], "((x)");
    ck_assert(allows(')') && !allows('x') && !is_complete());

    EXPECT_OK(xg_matcher_accept(matcher, ')'));
    ck_assert(!allows(')') && is_complete());
}
END_TEST

START_TEST(a_token_that_is_refused_changes_nothing)
{
    static const uint32_t refused[] = {TOKEN_NF, TOKEN_SPECIAL, VOCAB_SIZE};

    start_after("root ::= \"no\" | \"<s>\"", "");
    ck_assert(!allows(TOKEN_SPECIAL));
    for (size_t index = 0; index < COUNT_OF(refused); index++) {
        ck_assert(failed(xg_matcher_accept(matcher, refused[index])));
        ck_assert(allows('n') && allows('<') && !allows('o'));
    }
}
END_TEST

START_TEST(a_token_is_not_masked_for_containing_an_invalid_one)
{
    start_after("root ::= \"\\\"rangeInfo\\\"}\"", "\"ra");
    ck_assert(allows(TOKEN_NGE_INFO) && !allows(TOKEN_NF));
}
END_TEST

START_TEST(a_long_repeat_does_not_lead_back_to_what_precedes_it)
{
    start_after("root ::= Regex(\"/+[0-9]{1,130}\")", "//12");
    ck_assert(allows('3') && !allows('/'));
    ck_assert(failed(xg_matcher_accept(matcher, '/')));
}
END_TEST

START_TEST(forced_text_that_never_ends_is_measured_in_part)
{
    size_t size = 0;

    start_after("root ::= \"a\" root", "");
    EXPECT_OK(xg_matcher_measure_forced(matcher, &size));
    ck_assert_uint_eq(size, 64);
}
END_TEST

START_TEST(a_json_string_with_a_length_has_no_control_characters)
{
    start_after("start: %json {\"type\": \"string\", \"maxLength\": 5}", "\"a");
    ck_assert(allows('b') && !allows('\t') && !allows('\n') && !allows(1));
}
END_TEST

static Status has_gone(void *context)
{
    (void)context;
    return failure(STATUS_CANCELLED, "the caller has gone");
}

/* XGrammar makes a rule for each group, and puts the long name into the name of each. */
static char *grammar_with_long_names(size_t name_size, size_t group_count)
{
    char *name = memset(test_allocate(name_size + 1, 1), 'r', name_size);
    char *source = test_allocate(2 * name_size + 8 * group_count + 32, 1);
    char *end = source + sprintf(source, "root ::= %s\n%s ::= ", name, name);

    for (size_t group = 0; group < group_count; group++) {
        end += sprintf(end, "\"%c\"+", 'a' + (int)group % 26);
    }
    return source;
}

START_TEST(a_compile_that_is_too_costly_is_not_tried_again)
{
    const char *source = grammar_with_long_names(20000, 6000);

    EXPECT_FAILURE(get(source), STATUS_INVALID_ARGUMENT, "to compile");

    /* Another compile would end with its caller. */
    cancellation_set((Cancellation){has_gone});
    EXPECT_FAILURE(get(source), STATUS_INVALID_ARGUMENT, "to compile");
}
END_TEST

START_TEST(a_cancelled_compile_is_tried_again)
{
    const char *source = grammar_with_long_names(20000, 6000);

    cancellation_set((Cancellation){has_gone});
    EXPECT_FAILURE(get(source), STATUS_CANCELLED, "has gone");

    cancellation_set((Cancellation){0});
    EXPECT_FAILURE(get(source), STATUS_INVALID_ARGUMENT, "to compile");
}
END_TEST

START_TEST(a_compile_that_outgrows_a_small_slot_gets_a_large_one)
{
    start_after(grammar_with_long_names(20000, 600), "aab");
    ck_assert(allows('c') && !allows('a'));
}
END_TEST

/* The sanitizers' allocators leave these figures at zero. */
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define HAS_HEAP_FIGURES

static size_t heap_size(void)
{
    struct mallinfo2 heap = mallinfo2();

    return heap.uordblks + heap.hblkhd;
}

START_TEST(many_grammars_fill_the_budget_and_no_more)
{
    size_t before = heap_size();
    char source[200];

    for (int number = 0; number < 900; number++) {
        snprintf(source, sizeof source,
                 "root ::= \"{\" pair (\",\" pair){0,20} \"}\"\n"
                 "pair ::= \"the name of field number %d:\" [a-z ]{1,30}",
                 number);
        EXPECT_OK(get(source));
    }
    ck_assert_double_eq_tol((double)(heap_size() - before) / BUDGET, 1, 0.1);
}
END_TEST
#endif

void add_tests(TCase *tests)
{
    if (failed(xg_check_presence())) {
        skip_all("this build has no XGrammar");
    }
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, a_root_that_refers_to_itself_is_complete_only_at_the_outside, 0,
                        COUNT_OF(nested));
    tcase_add_test(tests, a_token_that_is_refused_changes_nothing);
    tcase_add_test(tests, a_token_is_not_masked_for_containing_an_invalid_one);
    tcase_add_test(tests, a_long_repeat_does_not_lead_back_to_what_precedes_it);
    tcase_add_test(tests, forced_text_that_never_ends_is_measured_in_part);
    tcase_add_test(tests, a_json_string_with_a_length_has_no_control_characters);
    tcase_add_test(tests, a_compile_that_is_too_costly_is_not_tried_again);
    tcase_add_test(tests, a_cancelled_compile_is_tried_again);
    tcase_add_test(tests, a_compile_that_outgrows_a_small_slot_gets_a_large_one);
#ifdef HAS_HEAP_FIGURES
    tcase_add_test(tests, many_grammars_fill_the_budget_and_no_more);
#endif
}
