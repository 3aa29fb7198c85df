/* Which numbers a rule lets a model write. tests/e2e/constraints/test_number_rules.py tries random
 * rules. */
#include <stdio.h>

#include "common/sizes.h"
#include "tests/constraints/number_notation.h"
#include "tests/harness/suite.h"

/* The lists of numbers have commas between them. */
typedef struct {
    const char *rule;
    const char *valid;
    const char *unfinished; /* These are not valid, but can become so. */
    const char *hopeless;
    const char *taken;
} Case;

static const Case cases[] = {
    {"any", "0,-0,-0.0,1E+2,1e007,0e9999,1e-400,1.7976931348623157e308,-1.5e-3",
     "-,1.,1e,1e+,0.1e-", "+1,01,-01,.5,-.5,1.e,1e+-,1e1.,1-,--,e,1ee,1e999,1.8e308,1e-401,0x,1 "},
    {"integers", "0,-0,7,-120,123456789012345678901234567890", "-", "1.,1e,0.,00,0e"},
    {">=0", "3e-05,0.00003,1E+2,-0,-0e5,0", "-,-0.", "-1,-0.01"},
    {"<=1", "5e-1,1,1.000,10e-1,-99", "5,50,5.1,5e,5e-,5e-0,1.01", "5e+,5e0,1.01e0"},
    {"integers <=1 and", "1,0,-50", "", "5,10,2"},
    {"integers >=18 and <=120 and", "18,99,120", "1,9,12", "0,-,13,121,180"},
    {">0", "5e-324,3e-324,0.1", "0,0.0,2e", "-,0e,1e-400,2e-324"},
    {">0 <1 and", "0.9999999999999999", "1,0.99999999999999999", "1e0,0.99999999999999999e0"},
    {"integers <=9223372036854776000 and", "9223372036854776000,9223372036854775807", "",
     "9223372036854776001,10000000000000000000"},
    {"integers >9007199254740992 and <1e16 and", "9007199254740994", "", "9007199254740993"},
    {">=1e308", "1e308,1.5E+308,0.1e309", "1e30,17", "2,1e309,1e-,18"},
    {">=-1e999 <1e999 and", "1e308,-1e308", "", "1e309"},
    {">0 <=5e-324 and", "5e-324,4.9e-324", "5e-3", "6,5.1,1"},
    {"*0.01", "19.99,0.07,1e-2,1.10,1.234e1", "1.234,0.001,1.234e0", "1.234e-,1e-3"},
    {"*0.01 >=0 and <=1 and", "0.29,1,29e-2", "29", "0.291,101"},
    {"*1e-8", "0.00000001,21000000.12345678", "", "1e-9"},
    {"integers *1024 and", "0,2048,-1024", "7,1023,99999999999999999999", "1024."},
    {"integers *1024 and >0 and <=8192 and", "1024,8192", "30", "9,11,0"},
    {"*4 *6 and <100 and >0 and", "12,96,2.4e1", "4,6", "5,18"},
    {"*0.4 *0.25 and", "2,-6.0", "1,0.4", "1e-,0.4e-"},
    {"integers *1.5 and <10 and >0 and", "3,6,9", "", "1,4"},
    {"=1,2.5,-30,1e2", "1,2.50,25e-1,-30,100,100.0", "1.,2,-3", "3,-30.,-3e,1e1,0e"},
    {"=1,1.0", "1,1.0,10e-1", "", "2"},
    {"=1.0,2.5 integers and", "1", "", "1.,2"},
    {"any integers minus", "1.5,1e-1,-0.5,5e-324", "1,1.0,0,1.00000000000000000001",
     "1e0,0e,1e-400,1.00000000000000000001e0,1.5e1"},
    {"any any integers minus minus", "1,1.0,1e3", "1.5", "1.5e-"},
    {"*0.5 integers minus >0 and <3 and", "0.5,2.5", "1,2", "3,1.0,2.0"},
    {">=0 <=10 and >2 <=5 and minus", "2,5.1,0,10", "3,5", "3e0,5e0,2.00000000000000000001e0"},
    {"integers =0,13 minus", "1,12,130", "13", "0,-0"},
    {"any >0 minus", "0,-0,-1", "", "1,0.1"},
    {"integers *3 and *5 minus >0 and <50 and", "3,18,48", "1", "15,30,45,5"},
    {"integers >=1 and <=12 and", "3,12", "1", "2,10,11", "1,2.0,1e1,11"},
    {"any", "2,-1,0.2", "1,0,1.0,1e0,0.1,0.10000000000000000001", "0e,-0e", "1,-0,0.1"},
    {"integers", "9007199254740994", "9007199254740993", "", "9007199254740992"},
};

static const NumberRule *compile(Workspace *workspace, const char *notation)
{
    const NumberRule *rule = NULL;

    EXPECT_OK(parse_rule(workspace, notation, &rule));
    return rule;
}

static void expect_numbers(const Case *row, const char *list, bool can_start, bool is_valid)
{
    Workspace workspace = {0};
    const NumberRule *rule = compile(&workspace, row->rule);
    TakenNumbers taken = parse_numbers(&workspace, text_of(row->taken != NULL ? row->taken : ""));
    TakenNumbers numbers = parse_numbers(&workspace, text_of(list));

    for (size_t i = 0; i < numbers.count; i++) {
        Text number = numbers.values[i];
        bool is_right = number_rule_accepts(rule, number, taken) == is_valid;

        for (size_t size = can_start ? 0 : number.size; size <= number.size; size++) {
            is_right &= number_rule_can_start(rule, (Text){number.data, size}, taken) == can_start;
        }
        ck_assert_msg(is_right, "%s: %.*s", row->rule, (int)number.size, number.data);
    }
    workspace_free(&workspace);
}

START_TEST(a_rule_allows_just_the_starts_of_its_numbers)
{
    expect_numbers(&cases[_i], cases[_i].valid, true, true);
    expect_numbers(&cases[_i], cases[_i].unfinished, true, false);
    expect_numbers(&cases[_i], cases[_i].hopeless, false, false);
}
END_TEST

static const struct {
    const char *rule;
    size_t count;
} counts[] = {
    {"any", 1000},
    {">=1 <=2 and", 1000},
    {"integers >=-3 and <=3 and", 7},
    {"*0.01 >0 and <1 and", 99},
    {"*3 *5 minus >0 and <=150 and", 40},
    {"=0,-0,0.0,1,1e0,-1", 3},
    {"=0.1,0.10000000000000000001", 1},
    {">=1 <=1.0000000000000004 and", 3},
    {">=-5e-324 <=5e-324 and", 3},
    {">1 <1 and", 0},
    {">1 <1.0000000000000002 and", 0},
    {">0 <5e-324 and", 0},
    {"integers >0 and <1 and", 0},
    {"*7 >=1 and <=6 and", 0},
    {"*10 *5 minus", 0},
    {"integers *0.5 minus", 0},
    {"=1,2 =2.0,1e0 minus", 0},
    {">=1e309", 0},
    {"=1e999", 0},
    {"=", 0},
};

START_TEST(values_are_counted_and_an_empty_rule_is_null)
{
    Workspace workspace = {0};
    const NumberRule *rule = compile(&workspace, counts[_i].rule);

    ck_assert_uint_eq(number_rule_count(rule, 1000), counts[_i].count);
    ck_assert((rule == NULL) == (counts[_i].count == 0));
    workspace_free(&workspace);
}
END_TEST

static const char *const refusals[][2] = {
    {"*1.234567890123456789", "over 18 digits"},
    {"*9999999967 *9999999943 and", "over 18 digits"},
    {"*1.0000001 integers minus", "over 3 digits"},
    {"any *3 *5 minus minus", "so many kinds of multiples"},
    {"any *2 minus *3 minus *5 minus *7 minus *11 minus *13 minus *17 minus *19 minus *23 minus",
     "so many kinds of multiples"},
    {">1e-400", "too small for a double"},
    {"<1e10000", "an exponent over 9999"},
};

START_TEST(a_refusal_gives_its_cause)
{
    Workspace workspace = {0};
    const NumberRule *rule = NULL;

    EXPECT_FAILURE(parse_rule(&workspace, refusals[_i][0], &rule), STATUS_UNIMPLEMENTED,
                   refusals[_i][1]);
    workspace_free(&workspace);
}
END_TEST

static const struct {
    const char *rule, *start;
    char digit;
    size_t size;
    const char *end;
} runs[] = {
    {"integers", "1", '0', 309, ""},    {"any", "1", '0', 800, "e-799"},
    {"any", "0.", '3', 710, "e308"},    {"=2.5", "2.5", '0', 801, ""},
    {"=2.5", "0.", '0', 802, "25e801"}, {"=2.5", "25e-", '0', 804, "1"},
    {"any", "0e", '9', 6, ""},
};

/* A model that repeats a digit for ever is stopped, and can still end its number. */
START_TEST(the_limits_on_digits_leave_no_dead_end)
{
    Workspace workspace = {0};
    const NumberRule *rule = compile(&workspace, runs[_i].rule);
    char text[1000];
    size_t size = (size_t)snprintf(text, sizeof text, "%s", runs[_i].start);

    memset(text + size, runs[_i].digit, sizeof text - size);
    while (size < 900 && number_rule_can_start(rule, (Text){text, size + 1}, (TakenNumbers){0})) {
        size++;
    }
    ck_assert_uint_eq(size, runs[_i].size);
    snprintf(text + size, sizeof text - size, "%s", runs[_i].end);
    ck_assert(number_rule_accepts(rule, text_of(text), (TakenNumbers){0}));
    workspace_free(&workspace);
}
END_TEST

START_TEST(an_enum_may_have_20000_values)
{
    static const char *const forms[][2] = {{"integers =", " and"}, {"any =", " minus"}};
    Workspace workspace = {0};
    Buffer notation = {0};
    char number[16];

    EXPECT_OK(buffer_append_string(&notation, forms[_i][0]));
    for (int i = 0; i < 20000; i++) {
        snprintf(number, sizeof number, "%d,", i * 7919 % 20000 * 3);
        EXPECT_OK(buffer_append_string(&notation, number));
    }
    EXPECT_OK(buffer_append_string(&notation, forms[_i][1]));

    const NumberRule *rule = compile(&workspace, notation.data);
    size_t wrong = 0;
    for (int i = 0; i < 61000; i++) {
        bool is_listed = i % 3 == 0 && i < 60000;
        snprintf(number, sizeof number, "%d", i);
        wrong += number_rule_accepts(rule, text_of(number), (TakenNumbers){0}) != (is_listed ^ _i);
    }
    ck_assert_uint_eq(wrong, 0);
    buffer_free(&notation);
    workspace_free(&workspace);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_rule_allows_just_the_starts_of_its_numbers, 0, COUNT_OF(cases));
    tcase_add_loop_test(tests, values_are_counted_and_an_empty_rule_is_null, 0, COUNT_OF(counts));
    tcase_add_loop_test(tests, a_refusal_gives_its_cause, 0, COUNT_OF(refusals));
    tcase_add_loop_test(tests, the_limits_on_digits_leave_no_dead_end, 0, COUNT_OF(runs));
    tcase_add_loop_test(tests, an_enum_may_have_20000_values, 0, 2);
}
