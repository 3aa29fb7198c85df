/* Random patterns against PCRE2, over every short text of a small alphabet. */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "tests/harness/regular.h"

#define PICK(array) ((array)[random_below(COUNT_OF(array))])

enum {
    LONGEST_TEXT = 5,
    ROUNDS = 150,
    SEEDS = 4,
};

/* The alphabet is in order, and has characters of one, two and three bytes in UTF-8. */
static const struct {
    uint32_t code_point;
    const char *bytes;
} alphabet[] = {{'a', "a"}, {'b', "b"}, {0xD7, "×"}, {0x20AC, "€"}};

static const char *const atoms[] = {"a",     "a", "b",   "b",   "×",       "[ab]", "[^a]",
                                    "[b-€]", ".", "\\w", "\\W", "\\p{Sc}", "(ab)", "(a|)"};
static const char *const assertions[] = {"^", "$", "\\b", "\\B", "(?<=a)", "(?<![a€])"};
static const char *const long_repeats[] = {"a{2,17}", "[^a]{0,17}", "(ab|b×){1,17}"};
static const char *const groups[] = {"(", "(", "(?:", "(?:", "(?=", "(?!"};
static const char *const repeats[] = {"",  "",   "",    "",      "",      "?",   "*",
                                      "+", "+?", "{2}", "{0,2}", "{1,3}", "{2,}"};

typedef struct {
    char text[4096];
    size_t size;
} String;

static void append(String *string, const char *text)
{
    string->size = (size_t)(stpcpy(string->text + string->size, text) - string->text);
}

/* NOLINTBEGIN(misc-no-recursion): patterns nest, and so do texts' prefixes, a few levels deep. */
static void write_alternatives(String *pattern, size_t depth);

static void write_piece(String *pattern, size_t depth)
{
    if (random_below(8) == 0) {
        append(pattern, PICK(assertions));
        return;
    }
    if (random_below(12) == 0) {
        append(pattern, PICK(long_repeats));
        return;
    }
    if (depth > 0 && random_below(3) == 0) {
        append(pattern, PICK(groups));
        write_alternatives(pattern, depth - 1);
        append(pattern, ")");
    } else {
        append(pattern, PICK(atoms));
    }
    append(pattern, PICK(repeats));
}

static void write_alternatives(String *pattern, size_t depth)
{
    for (size_t left = 1 + (random_below(3) == 0); left > 0; left--) {
        for (size_t pieces = 1 + random_below(3); pieces > 0; pieces--) {
            write_piece(pattern, depth);
        }
        append(pattern, left > 1 ? "|" : "");
    }
}

/* A rule, and what it should accept. */
typedef struct {
    String pattern;
    MatchMode mode;
    uint32_t least;
    uint32_t most;
    pcre2_code *reference;
    pcre2_match_data *match;
    const TextRule *rule;
} Case;

static void expect(const Case *test, bool holds, const char *what, const String *text)
{
    if (!holds) {
        ck_abort_msg("%s is wrong at \"%s\" for /%s/ in mode %d, with %u to %u characters", what,
                     text->text, test->pattern.text, test->mode, test->least, test->most);
    }
}

static bool should_accept(const Case *test, const String *text, uint32_t length)
{
    int result =
        pcre2_match(test->reference, (PCRE2_SPTR)text->text, text->size, 0, 0, test->match, NULL);

    expect(test, result >= PCRE2_ERROR_NOMATCH, "PCRE2", text);
    return (result >= 0) != (test->mode == MATCH_NOWHERE) && length >= test->least &&
           length <= test->most;
}

static size_t check_from(const Case *test, String *text, TextPlace place, bool is_alive);

/* Checks all texts that go on with one character, and gives the number that should be accepted. */
static size_t check_character(const Case *test, String *text, TextPlace place, bool is_alive,
                              size_t index)
{
    Range range = {alphabet[index].code_point, alphabet[index].code_point};
    TextPlace next = place;
    bool is_read = is_alive && text_rule_read(test->rule, &next, range.first);
    size_t size = text->size;

    append(text, alphabet[index].bytes);
    next.length = place.length + 1;

    size_t count = check_from(test, text, next, is_read);
    if (is_alive) {
        expect(test, text_rule_can_read(test->rule, place, range) == is_read, "can_read", text);
    }
    if (is_alive && test->most <= LONGEST_TEXT) {
        expect(test, is_read == (count > 0), "the dead end", text);
        expect(test, text_rule_count(test->rule, place, range, 1000) == count, "the count", text);
        expect(test, text_rule_count(test->rule, place, range, 3) == smaller(count, 3),
               "the bounded count", text);
    }
    text->text[text->size = size] = '\0';
    return count;
}

/* `is_alive` says that the rule has read the text so far. */
static size_t check_from(const Case *test, String *text, TextPlace place, bool is_alive)
{
    bool accepts = is_alive && text_rule_accepts(test->rule, place);
    size_t count = should_accept(test, text, place.length);

    expect(test, accepts == count, "the verdict", text);
    for (size_t index = 0; index < COUNT_OF(alphabet) && place.length < LONGEST_TEXT; index++) {
        count += check_character(test, text, place, is_alive, index);
    }
    return count;
}
/* NOLINTEND(misc-no-recursion) */

static void draw_pattern(Case *test)
{
    static const char *const frames[][2] = {{"", ""}, {"^(", ")$"}, {"^(?=.{2,4}$)(", ")"}};
    size_t frame = random_below(COUNT_OF(frames));

    append(&test->pattern, frames[frame][0]);
    write_alternatives(&test->pattern, random_below(3));
    append(&test->pattern, frames[frame][1]);
    test->mode = (MatchMode)random_below(3);
}

static void compile_case(void *context)
{
    Case *test = context;

    test->rule = compile(test->pattern.text, test->mode);
}

/* False if the pattern is over a limit. */
static bool start_case(Case *test)
{
    /* PCRE2's optimizations have had faults around lookaheads. */
    uint32_t options = PCRE2_UTF | PCRE2_NO_START_OPTIMIZE | PCRE2_NO_AUTO_POSSESS;
    PCRE2_SIZE offset = 0;
    int error = 0;

    workspace_free(&workspace);
    workspace.steps = 0;
    draw_pattern(test);
    if (failed(workspace_try(&workspace, compile_case, test))) {
        return false;
    }

    options |= test->mode == MATCH_WHOLE ? PCRE2_ANCHORED | PCRE2_ENDANCHORED : 0;
    test->reference = pcre2_compile((PCRE2_SPTR)test->pattern.text, test->pattern.size, options,
                                    &error, &offset, NULL);
    test->match = pcre2_match_data_create(1, NULL);
    ck_assert_msg(test->reference != NULL, "%s", test->pattern.text);
    return true;
}

static size_t check_case(Case *test)
{
    String text = {0};
    size_t count = check_from(test, &text, (TextPlace){0}, test->rule != NULL);

    pcre2_code_free(test->reference);
    pcre2_match_data_free(test->match);
    return count;
}

WORKSPACE_TEST(a_rule_accepts_what_pcre2_matches)
{
    size_t useful = 0;

    test_seed((uint64_t)_i);
    for (size_t round = 0; round < ROUNDS; round++) {
        Case test = {.most = UNBOUNDED};

        useful += start_case(&test) && check_case(&test) > 0;
    }
    ck_assert_uint_gt(useful, ROUNDS / 2);
}

/* These rules have only texts that the search reaches, so it knows every way to finish one. */
WORKSPACE_TEST(a_rule_with_lengths_has_no_dead_end_and_counts_its_texts)
{
    size_t useful = 0;

    test_seed(100 + (uint64_t)_i);
    for (size_t round = 0; round < ROUNDS; round++) {
        Case test = {.most = LONGEST_TEXT - (uint32_t)random_below(3)};

        test.least = (uint32_t)random_below(test.most + 1);
        if (start_case(&test)) {
            const Automaton *letters = compile("[ab×€]*", MATCH_WHOLE)->automaton;
            const TextRule *short_texts =
                text_rule_create(&workspace, letters, test.least, test.most);

            test.rule = text_rule_intersect(&workspace, test.rule, short_texts);
            size_t count = check_case(&test);
            ck_assert_msg((count > 0) == (test.rule != NULL), "%s", test.pattern.text);
            useful += count > 0;
        }
    }
    ck_assert_uint_gt(useful, ROUNDS / 2);
}

/* The two searches are built apart, so their digests agree only if both are canonical. */
WORKSPACE_TEST(a_complement_is_the_automaton_of_the_opposite_search)
{
    size_t useful = 0;

    test_seed(200 + (uint64_t)_i);
    for (size_t round = 0; round < ROUNDS; round++) {
        String pattern = {0};

        write_alternatives(&pattern, 1);
        if (strpbrk(pattern.text, "\\.$7") != NULL) {
            continue; /* The languages disagree on these, and a count of 17 would become a length.
                       */
        }
        append(&pattern, "|^bbb×");

        const TextRule *found = compile(pattern.text, MATCH_ANYWHERE);
        const TextRule *missed = compile(pattern.text, MATCH_NOWHERE);
        const Automaton *others = automaton_complement(&workspace, found->automaton);

        ck_assert_msg((others == NULL) == (missed == NULL), "%s", pattern.text);
        if (others != NULL && missed != NULL) {
            ck_assert_msg(
                digests_equal(automaton_digest(others), automaton_digest(missed->automaton)), "%s",
                pattern.text);
            useful++;
        }
    }
    ck_assert_uint_gt(useful, ROUNDS / 10);
}

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_rule_accepts_what_pcre2_matches, 0, SEEDS);
    tcase_add_loop_test(tests, a_rule_with_lengths_has_no_dead_end_and_counts_its_texts, 0, SEEDS);
    tcase_add_loop_test(tests, a_complement_is_the_automaton_of_the_opposite_search, 0, SEEDS);
}
