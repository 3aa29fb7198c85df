/* Regular expressions, by example: their syntax, their limits, and the automata that they make. */
#include <pthread.h>
#include <stdio.h>

#include "tests/harness/regular.h"

#define ZOD_EMAIL                                                \
    "^(?!\\.)(?!.*\\.\\.)([A-Za-z0-9_'+\\-\\.]*)[A-Za-z0-9_+-]@" \
    "([A-Za-z0-9][A-Za-z0-9\\-]*\\.)+[A-Za-z]{2,}$"
#define PYDANTIC_DECIMAL "^(?!^[-+.]*$)[+-]?0*\\d*\\.?\\d*$"
#define PYDANTIC_PRICE "^(?!^[-+.]*$)[+-]?0*(?:\\d{0,3}$|(?=[\\d.]{1,6}0*$)\\d{0,3}\\.\\d{0,2}0*$)"

/* ECMAScript and Python disagree on the texts in `disputed`, so those qualify in neither mode. */
static const struct {
    const char *pattern;
    const char *found[6];
    const char *not_found[6];
    const char *disputed[4];
} searches[] = {
    {"\\S", {"Water the plants", " é "}, {"", " \t\n\u00A0"}, {"\uFEFF", "\x1C"}},
    {"", {"", "a"}},
    {"^alpha|beta|rc$", {"alphas", "a beta b", "arc"}, {"an alpha", "rcs"}, {"rc\n"}},
    {"^(a($|/))*$", {"", "a/a", "a/"}, {"aa"}},
    {"a^b|c$d", {0}, {"ab", "cd", ""}},
    {"\\Aa\\Z", {"a"}, {"a\n", "ba"}},
    {"^(?<x>a)(?P<y>b)(?:c)+?d??$", {"abc", "abccd"}, {"ab"}},
    {"^{a}{1,x}]}{}$", {"{a}{1,x}]}{}"}, {"a"}},
    {"^\\-\\_\\/\\é\\ $", {"-_/é "}, {"-"}},
    {"^\\cJ\\x41\\u0042\\u{1F600}\\uD83D\\uDE01\\011[\\b]$", {"\nAB😀😁\t\b"}, {"\n"}},
    {"^[\\uD83D\\uDE00-\\uD83D\\uDE02\\uD800]$", {"😁"}, {"😃"}},
    {"^[^\\0]+[\\0-\\177]$", {"éa"}, {"aé"}},
    {"^[\\w-.]+[a-\\d]$", {"a-._-", "a7"}, {"a,a", "ab"}},
    {"^[^][[]$", {"\n["}, {"["}},
    {"a[]", {0}, {"a", "a[]"}},
    {"^\\p{Lu}\\p{Lowercase_Letter}+\\P{L}$", {"Ωμέγα1"}, {"ωμέγα1", "Ωμέγα"}},
    {"^[\\p{gc=N}\\p{Sc}]\\p{ASCII}\\p{Any}$", {"€a日", "½a\n"}, {"aaa", "1éa"}},
    {"^\\D+$", {"José", "日本"}, {"R2"}, {"٣"}},
    {"^\\w+$", {"a_1"}, {"a-", "€"}, {"José", "½"}},
    {"^[^\\W\\d]\\W$", {"a€"}, {"1€", "ab"}, {"aé"}},
    {"^[\\s\\S][\\w\\W][\\d\\D]$", {"\uFEFFé٣"}, {"aa"}},
    {"^a.b$", {"a日b"}, {"a\nb"}, {"a\rb", "a\u2028b"}},
    {"\\bcat\\b", {"cat", "a cat€"}, {"cats", "bobcat"}, {"caté"}},
    {"a\\B", {"ab"}, {"a", "a b"}},
    {"^(?!-)[a-z-]+(?<!-)$", {"a-b"}, {"-a", "a-"}},
    {"(?<=[$€])\\d", {"a€1"}, {"1", "$ 1"}},
    {"^((?!foo).)*$", {"", "fo o"}, {"a food"}},
    {"^(?=.*[A-Z])(?=.*\\d).{4,20}$", {"ab1C"}, {"1Cb", "abcD", "abc1"}},
    {ZOD_EMAIL, {"a.b+c@d-e.org"}, {".a@b.org", "a..b@c.org", "a.@b.org", "a@b"}},
    {PYDANTIC_DECIMAL, {"-1.50", ".5", "007."}, {"", "-.", "1.2.3"}},
    {PYDANTIC_PRICE, {"123.45", "0123.4500", "12"}, {"1234", "1.234", "+"}},
};

WORKSPACE_TEST(a_search_finds_what_both_languages_find)
{
    const char *pattern = searches[_i].pattern;
    const TextRule *anywhere = compile(pattern, MATCH_ANYWHERE);
    const TextRule *nowhere = compile(pattern, MATCH_NOWHERE);

    expect_matches(anywhere, pattern, searches[_i].found, true);
    expect_matches(anywhere, pattern, searches[_i].not_found, false);
    expect_matches(anywhere, pattern, searches[_i].disputed, false);
    expect_matches(nowhere, pattern, searches[_i].found, false);
    expect_matches(nowhere, pattern, searches[_i].not_found, true);
    expect_matches(nowhere, pattern, searches[_i].disputed, false);
}

typedef struct {
    const char *pattern;
    const char *words;
} Refusal;

static const Refusal refusals[] = {
    {"(a", "lacks a ')'"},
    {"a)", "a ')' too many"},
    {"[a", "lacks a ']'"},
    {"(?<a", "lacks the '>'"},
    {"a\\", "ends too soon"},
    {"a\xFF", "not valid UTF-8"},
    {"*a", "nothing before it"},
    {"a{2}{3}", "nothing before it"},
    {"^+", "nothing before it"},
    {"a{3,2}", "count that runs backwards"},
    {"a{,2}", "only Python"},
    {"[b-a]", "range that runs backwards"},
    {"[^]a]", "starts with ']'"},
    {"(a)\\1", "backreference"},
    {"(?<x>a)\\k<x>", "backreference"},
    {"(?P<x>a)(?P=x)", "backreference"},
    {"(?<=ab)c", "lookbehind"},
    {"(?i)a", "flags"},
    {"(?>a)", "atomic group"},
    {"\\h", "the escape \\h"},
    {"\\xZ1", "\\x or \\u"},
    {"\\u{110000}", "\\u{...}"},
    {"\\p{Script=Han}", "\\p{Script=Han}"},
    {"\\pL", "without a name"},
    {"^a{1000001}$", "limit of 1000000 characters"},
    {"a.{30}$", "limit of 50000 states"},
    {"^((a{100}){100}){100}$", "limit of 50000 states"},
};

static void search_for(void *pattern)
{
    compile(pattern, MATCH_ANYWHERE);
}

static void expect_refusal(Refusal refusal)
{
    EXPECT_FAILURE(workspace_try(&workspace, search_for, (void *)refusal.pattern),
                   STATUS_UNIMPLEMENTED, refusal.words);
    ck_assert_uint_eq(workspace.scratch.size, 0);
}

WORKSPACE_TEST(what_cannot_be_compiled_is_refused_by_name)
{
    expect_refusal(refusals[_i]);
}

static char *nested(size_t depth, const char *opening, const char *middle, const char *closing)
{
    char *text = test_allocate(depth * (strlen(opening) + strlen(closing)) + strlen(middle) + 1, 1);
    char *end = text;

    for (size_t index = 0; index <= 2 * depth; index++) {
        end = stpcpy(end, index < depth ? opening : index == depth ? middle : closing);
    }
    return text;
}

static void *compile_largest_patterns(void *unused)
{
    const char *long_text = nested(16384, "a", "", "");

    ck_assert(matches(compile(long_text, MATCH_WHOLE), long_text));
    ck_assert(matches(compile(nested(8000, "a|", "b", ""), MATCH_WHOLE), "b"));
    ck_assert(matches(compile(nested(32, "(?=a", "", ")"), MATCH_ANYWHERE), long_text));
    expect_refusal((Refusal){nested(16385, "a", "", ""), "limit of 16384 bytes"});
    expect_refusal((Refusal){nested(33, "(", "a", ")"), "nest over 32 deep"});
    return unused;
}

WORKSPACE_TEST(the_largest_patterns_compile_on_a_small_stack)
{
    pthread_attr_t attributes;
    pthread_t thread;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, USABLE_STACK(128 * KIBIBYTE));
    ck_assert_int_eq(pthread_create(&thread, &attributes, compile_largest_patterns, NULL), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
}

/* Each pattern's automaton is that of `uncounted`. */
static const struct {
    const char *pattern;
    const char *uncounted;
    uint32_t least;
    uint32_t most;
} liftings[] = {
    {"^.{1,500}$", ".*", 1, 500},
    {"^[\\w ]{1,100}$", "[\\w ]*", 1, 100},
    {"^(?:[a-f]){20000}$", "[a-f]*", 20000, 20000},
    {"^\\d+$", "\\d*", 1, UNBOUNDED},
    {"^.{0,99999999999}$", ".*", 0, UNBOUNDED - 1},
    {"^[a-z][a-z0-9-]{0,254}$", "[a-z][a-z0-9-]*", 1, 255},
    {"^0x(ab|cd){1,100}$", "0x(ab|cd)*", 4, 202},
    {"^(?=.{3,253}$)(a+\\.){0,200}b+$", "(a+\\.)*b+", 3, 253},
};

static bool are_equal(const Automaton *first, const Automaton *second)
{
    return digests_equal(automaton_digest(first), automaton_digest(second));
}

static const Automaton *automaton_of(const char *pattern)
{
    return compile(pattern, MATCH_WHOLE)->automaton;
}

WORKSPACE_TEST(counts_become_lengths)
{
    const TextRule *rule = compile(liftings[_i].pattern, MATCH_ANYWHERE);

    ck_assert(are_equal(rule->automaton, automaton_of(liftings[_i].uncounted)));
    ck_assert_uint_eq(rule->least, liftings[_i].least);
    ck_assert_uint_eq(rule->most, liftings[_i].most);
}

/* A plain subset construction takes exponential or quadratic time over most of these. */
WORKSPACE_TEST(large_repeats_take_few_steps_and_leave_no_scratch_memory)
{
    static const char *const patterns[] = {
        "^(\\w{1,64}\\.){1,8}x$",
        "^.{1,64}@.{1,255}$",
        "^(\\w{1,20} ?){1,10}$",
        "^(\\S+\\s*){1,500}$",
        "a.{1,1000}b",
        "^(\\p{L}{1,64}\\.){1,8}$",
        ".{0,2000}",
        "^.{100}x.{30}$",
        "x.{500}",
    };

    for (size_t index = 0; index < COUNT_OF(patterns); index++) {
        workspace.steps = 0;
        ck_assert_ptr_nonnull(compile(patterns[index], MATCH_ANYWHERE));
        ck_assert_msg(workspace.steps < 1000000, "%s", patterns[index]);
        ck_assert_uint_eq(workspace.scratch.size, 0);
    }
}

WORKSPACE_TEST(equal_languages_have_equal_digests)
{
    const Text words[] = {text_of("cb"), text_of(""), text_of("ab"), text_of("bb"), text_of("ab")};
    const Automaton *listed = automaton_of_words(&workspace, words, COUNT_OF(words));
    const Automaton *others = automaton_complement(&workspace, listed);

    ck_assert(are_equal(listed, automaton_of("([a-c]b)?")));
    ck_assert(!are_equal(listed, automaton_of("([a-d]b)?")));
    ck_assert(are_equal(listed, automaton_complement(&workspace, others)));
    ck_assert(are_equal(
        listed, automaton_intersect(&workspace, automaton_of("[a-c]*"), automaton_of("|[^]b"))));
    ck_assert(are_equal(automaton_of("(a|b)*"), automaton_of("(a*b*)*")));
    ck_assert(are_equal(automaton_of("[\\0-\\uD7FF]"), automaton_of("[\\0-\\uDBFF]")));
    ck_assert(are_equal(automaton_of("[^\\uDC00]*"), automaton_of_any_text()));
}

WORKSPACE_TEST(null_is_the_empty_language)
{
    const Automaton *any = automaton_of_any_text();

    ck_assert_ptr_null(automaton_of_words(&workspace, NULL, 0));
    ck_assert_ptr_null(automaton_complement(&workspace, any));
    ck_assert_ptr_eq(automaton_complement(&workspace, NULL), any);
    ck_assert_ptr_null(automaton_intersect(&workspace, any, NULL));
    ck_assert_ptr_null(automaton_intersect(&workspace, automaton_of("ab"), automaton_of("ac")));
    ck_assert_ptr_null(compile("\\uD800", MATCH_ANYWHERE));
    ck_assert_ptr_null(compile("a?", MATCH_NOWHERE));
    ck_assert_ptr_null(text_rule_create(&workspace, any, 2, 1));
    ck_assert_ptr_null(text_rule_intersect(&workspace, NULL, compile("a", MATCH_WHOLE)));
}

WORKSPACE_TEST(distances_count_the_characters_that_are_missing)
{
    const Automaton *automaton = automaton_of("abc|éx|[\\uD000-\\uE000]");

    ck_assert_uint_eq(automaton_distance(automaton, 0), 1);
    ck_assert_uint_eq(automaton_distance(automaton, automaton_next(automaton, 0, 'a')), 2);
    ck_assert_uint_eq(automaton_distance_after(automaton, 0, (Range){0, 0x7F}), 2);
    ck_assert_uint_eq(automaton_distance_after(automaton, 0, (Range){0, 0xFF}), 1);
    ck_assert_uint_eq(automaton_distance_after(automaton, 0, ALL_CHARACTERS), 0);
    ck_assert_uint_eq(automaton_distance_after(automaton, 0, (Range){'b', 'z'}), UINT32_MAX);
    ck_assert_uint_eq(automaton_distance_after(automaton, 0, (Range){0xD800, 0xDFFF}), UINT32_MAX);
    ck_assert_uint_eq(automaton_next(automaton, 0, 0xD800), NO_STATE);
    ck_assert_uint_eq(automaton_next(automaton_of_any_text(), 0, LAST_CODE_POINT + 1), NO_STATE);
}

/* These make more states than a pattern may have, and too many for a table of ASCII. */
WORKSPACE_TEST(many_words_are_listed_excluded_and_counted)
{
    const size_t count = 6000;
    Text *words = test_allocate(count, sizeof *words);

    for (size_t index = 0; index < count; index++) {
        char *word = test_allocate(32, 1);

        snprintf(word, 32, "%zx日%zu", random_below((size_t)1 << 52), index);
        words[index] = text_of(word);
    }

    const Automaton *listed = automaton_of_words(&workspace, words, count - 1);
    const Automaton *others = automaton_intersect(
        &workspace, automaton_complement(&workspace, listed), automaton_of(".*"));
    const TextRule *inside = text_rule_create(&workspace, listed, 0, UNBOUNDED);
    const TextRule *outside = text_rule_create(&workspace, others, 0, UNBOUNDED);
    size_t mistakes = 0;

    for (size_t index = 0; index < count; index++) {
        mistakes += text_rule_matches(inside, words[index]) != (index < count - 1);
        mistakes += text_rule_matches(outside, words[index]) != (index == count - 1);
    }
    ck_assert_uint_eq(mistakes, 0);
    ck_assert_uint_eq(text_rule_count(inside, (TextPlace){0}, ALL_CHARACTERS, SIZE_MAX), count - 1);
}

static const TextRule *with_lengths(const char *pattern, uint32_t least, uint32_t most)
{
    return text_rule_create(&workspace, automaton_of(pattern), least, most);
}

WORKSPACE_TEST(lengths_are_exact_beside_a_pattern)
{
    const TextRule *rule = with_lengths("a(bb)*|c(ddd)*", 10001, 10002);
    TextPlace place = {0};

    ck_assert(!text_rule_read(rule, &place, 'c'));
    ck_assert(matches(rule, nested(5000, "", "a", "bb")));
    ck_assert(!matches(rule, nested(4999, "", "a", "bb")));
    ck_assert_ptr_null(with_lengths("(ab)+", 999999, 999999));
    ck_assert(matches(with_lengths("(ab)+", 3, UNBOUNDED - 1), "abab"));

    ck_assert_uint_eq(with_lengths("a[a-z]*", 10000, 20000)->settled_length, 0);
    ck_assert(with_lengths("a[a-z]*", 10000, UNBOUNDED)->is_endless);
    ck_assert(!with_lengths("a[a-z]*", 0, UNBOUNDED - 1)->is_endless);
    ck_assert(!with_lengths("a[a-z]*!", 0, UNBOUNDED)->is_endless);
}

static size_t count_all(const TextRule *rule, size_t most)
{
    return text_rule_count(rule, (TextPlace){0}, ALL_CHARACTERS, most);
}

WORKSPACE_TEST(large_sets_are_counted_without_listing_them)
{
    ck_assert_uint_eq(count_all(compile("[^]", MATCH_WHOLE), SIZE_MAX), 0x110000 - 0x800);
    ck_assert_uint_eq(count_all(compile("\\d{12}", MATCH_WHOLE), SIZE_MAX), 1000000000000);
    ck_assert_uint_eq(count_all(compile(".{500}", MATCH_WHOLE), SIZE_MAX), SIZE_MAX);
    ck_assert_uint_eq(count_all(compile("a+", MATCH_WHOLE), SIZE_MAX), SIZE_MAX);
    ck_assert_uint_eq(count_all(with_lengths("a*b", 0, 100000), SIZE_MAX), 100000);
    ck_assert_uint_eq(count_all(with_lengths("(ab|cd)*", 0, UNBOUNDED - 1), 1000000), 1000000);
}

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_search_finds_what_both_languages_find, 0, COUNT_OF(searches));
    tcase_add_loop_test(tests, what_cannot_be_compiled_is_refused_by_name, 0, COUNT_OF(refusals));
    tcase_add_test(tests, the_largest_patterns_compile_on_a_small_stack);
    tcase_add_loop_test(tests, counts_become_lengths, 0, COUNT_OF(liftings));
    tcase_add_test(tests, large_repeats_take_few_steps_and_leave_no_scratch_memory);
    tcase_add_test(tests, equal_languages_have_equal_digests);
    tcase_add_test(tests, null_is_the_empty_language);
    tcase_add_test(tests, distances_count_the_characters_that_are_missing);
    tcase_add_test(tests, many_words_are_listed_excluded_and_counted);
    tcase_add_test(tests, lengths_are_exact_beside_a_pattern);
    tcase_add_test(tests, large_sets_are_counted_without_listing_them);
}
