/* Writing calls in each format, and recognising a format. The texts are the templates' own. */
#include "tests/harness/suite.h"
#include "worker/text/output/call_writer.h"

#define ARGUMENTS "{\"a\": \"\\\"\\u00e9\\ud83d\\ude00\\n\", \"n\": [1.50, {\"b\": true}]}"
#define CALL "{\"name\": \"f\", \"arguments\": " ARGUMENTS "}"
#define EMPTY "{\"name\": \"g\", \"arguments\": {}}"

static const struct {
    const char *format;
    const char *text;
} written[] = {
    {"hermes", "<tool_call>\n" CALL "\n</tool_call>\n<tool_call>\n" EMPTY "\n</tool_call>"},
    {"qwen3_coder", "<tool_call>\n<function=f>\n<parameter=a>\n\"é😀\n\n</parameter>\n"
                    "<parameter=n>\n[1.50, {\"b\": true}]\n</parameter>\n</function>\n"
                    "</tool_call>\n<tool_call>\n<function=g>\n</function>\n</tool_call>"},
    {"phi4_mini_json", "<|tool_call|>[" CALL ", " EMPTY "]<|/tool_call|>"},
    {"granite", "<|tool_call|>[" CALL ", " EMPTY "]"},
    {"gemma4", "<|tool_call>call:f{a:<|\"|>\"é😀\n<|\"|>,n:[1.50,{b:true}]}<tool_call|>"
               "<|tool_call>call:g{}<tool_call|>"},
    {"mistral_args", "[TOOL_CALLS]f[ARGS]" ARGUMENTS "[TOOL_CALLS]g[ARGS]{}"},
    {"mistral", "[TOOL_CALLS] [" CALL ", " EMPTY "]"},
    {"llama3_json",
     "{\"name\": \"f\", \"parameters\": " ARGUMENTS "}\n{\"name\": \"g\", \"parameters\": {}}"},
};

START_TEST(each_format_is_written_and_recognised)
{
    WrittenCall calls[] = {{text_of("f"), text_of(ARGUMENTS)}, {text_of("g"), text_of("{}")}};
    const CallFormat *format = NULL;
    Buffer text = {0};

    EXPECT_OK(call_format_find(written[_i].format, &format));
    EXPECT_OK(call_format_write(format, calls, COUNT_OF(calls), call_sink_of_buffer(&text)));
    ck_assert_str_eq(text.data, written[_i].text);
    ck_assert_ptr_eq(call_format_of_rendering(text_of(written[_i].text), "f"), format);
    buffer_free(&text);
}
END_TEST

static Status keep_markup(void *buffer, Text piece, bool is_markup)
{
    return buffer_append(buffer, piece.data, is_markup ? piece.size : 0);
}

START_TEST(arguments_that_are_cut_off_are_written_and_are_never_markup)
{
    const CallFormat *format = NULL;

    EXPECT_OK(call_format_find(written[_i].format, &format));
    for (size_t size = 0; size < sizeof ARGUMENTS; size++) {
        char *cut = memcpy(test_allocate(size + 1, 1), ARGUMENTS, size);
        Buffer markup = {0};

        EXPECT_OK(call_format_write(format, &(WrittenCall){text_of("é"), {cut, size}}, 1,
                                    (CallSink){keep_markup, &markup}));
        ck_assert_ptr_null(strstr(markup.data, "é"));
        ck_assert_ptr_null(strstr(markup.data, "1.5"));
        buffer_free(&markup);
    }
}
END_TEST

START_TEST(a_family_is_known_by_its_template_before_its_vocabulary)
{
    static const TokenBytes tokens[] = {{0, 13}, {13, 14}};
    static const uint32_t ids[] = {7, 8};
    Vocabulary phi = {.added = {tokens, 2, "<|tool_call|><|/tool_call|>"}, .added_ids = ids};

    ck_assert_str_eq(call_format_of_family(text_of("{{ x }}"), &phi)->name, "phi4_mini_json");
    ck_assert_str_eq(call_format_of_family(text_of("with <|tool_call|>"), &phi)->name, "granite");
    ck_assert_ptr_null(call_format_of_family(text_of("{{ x }}"), NULL));
    ck_assert_ptr_null(call_format_of_rendering(text_of("f(a=1)"), "f"));
    ck_assert_ptr_null(call_format_of_rendering(text_of("<tool_call>{name}</tool_call>"), "f"));
    ck_assert_ptr_eq(call_format_of_rendering(text_of("<tool_call>{'name': a}</tool_call>"), "f"),
                     call_formats);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, each_format_is_written_and_recognised, 0, COUNT_OF(written));
    tcase_add_loop_test(tests, arguments_that_are_cut_off_are_written_and_are_never_markup, 0,
                        COUNT_OF(written));
    tcase_add_test(tests, a_family_is_known_by_its_template_before_its_vocabulary);
}
