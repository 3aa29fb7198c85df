/* An answer's parts depend on its text alone, and not on the pieces that it comes in. */
#include "tests/support/suite.h"
#include "worker/text/reply.h"

static const Vocabulary no_special_tokens;

static const struct {
    const char *format;
    const char *text;
    const char *parts; /* R(reasoning), T(text), and each call as name(arguments). */
} cases[] = {
    {"hermes", "", "T()"},
    {"hermes", " Plain \n", "T( Plain \n)"},
    {"hermes", "<think>a<b</think>\n\n\nc", "R(a<b)T(\nc)"},
    {"hermes", "<think>cut</thi", "R(cut</thi)"},
    {"hermes", "<thin", "T(<thin)"},
    {"hermes", "a <think>b</think>", "T(a <think>b</think>)"},
    {"hermes", "<<tool_call> <tool_call>\n{\"name\": \"g",
     "T(<<tool_call> <tool_call>\n{\"name\": \"g)"},
    {"hermes",
     "<think><tool_call>\n</think>\nSo \n<tool_call>\n{\"name\": \"go\", \"arguments\": "
     "{\"a\": \"}\\\"\\\\\", \"b\": {}}}\n</tool_call>\n"
     "<tool_call>\n{\"name\": \"go_on\", \"arguments\": {}}\n</tool_call>",
     "R(<tool_call>\n)T(So)go({\"a\": \"}\\\"\\\\\", \"b\": {}})go_on({})"},
    {"llama3_json", "{\"name\": \"gone\", \"parameters\": {}}",
     "T({\"name\": \"gone\", \"parameters\": {}})"},
    {"llama3_json", "<|python_tag|>{\"name\": \"go\", \"parameters\": {\"a\": [", "go({\"a\": [)"},
    {"mistral",
     "[TOOL_CALLS][{\"name\": \"go\", \"arguments\": {}}, {\"name\": \"go\", \"arguments\": { }}]",
     "go({})go({ })"},
    {"mistral_args", "a[TOOL_CALLS]go_on[ARGS]{}[TOOL_CALLS]go[ARGS]{}", "T(a)go_on({})go({})"},
};

static void write_news(Reply *reply, Buffer *parts)
{
    for (PartNews news; reply_take_news(reply, &news);) {
        const Part *part = news.part;

        if (news.is_first) {
            const char *kind = part->kind == PART_TEXT ? "T" : "R";

            EXPECT_OK(buffer_append_string(parts, parts->size > 0 ? ")" : ""));
            EXPECT_OK(buffer_append_string(parts, part->kind == PART_CALL ? part->name : kind));
            EXPECT_OK(buffer_append_string(parts, "("));
        }
        EXPECT_OK(buffer_append(parts, news.text.data, news.text.size));
    }
    ck_assert(!reply_has_news(reply));
}

static void parse_in_pieces(const ReplySyntax *syntax, Text rest, size_t longest,
                            const char *expected)
{
    Reply reply = {syntax};
    Buffer parts = {0};

    do {
        Text piece = {rest.data, smaller(random_below(longest + 1), rest.size)};

        rest = text_after(rest, piece.size);
        EXPECT_OK(reply_push(&reply, piece, &(IdList){0}, rest.size == 0));
        write_news(&reply, &parts);
    } while (rest.size > 0);

    EXPECT_OK(buffer_append_string(&parts, ")"));
    ck_assert_str_eq(parts.data, expected);
    buffer_free(&parts);
    reply_free(&reply);
}

START_TEST(any_split_gives_the_same_parts)
{
    static const char names[] = "go\0go_on";
    ReplySyntax syntax = {&no_special_tokens};
    const CallFormat *format = NULL;

    EXPECT_OK(call_format_find(cases[_i].format, &format));
    reply_syntax_add_calls(&syntax, format);
    EXPECT_OK(reply_syntax_add_reasoning(&syntax, &(uint32_t){0}, 0));
    EXPECT_OK(buffer_append(&syntax.names, names, sizeof names));

    test_seed((uint64_t)_i);
    for (size_t longest = 1; longest < 300; longest++) {
        parse_in_pieces(&syntax, text_of(cases[_i].text), longest, cases[_i].parts);
    }
    reply_syntax_free(&syntax);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, any_split_gives_the_same_parts, 0, COUNT_OF(cases));
}
