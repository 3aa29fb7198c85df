/* An answer's parts depend on its text alone, and whatever its frame allows is parsed aright. */
#include "tests/harness/reply_rig.h"
#include "tests/harness/suite.h"
#include "worker/text/output/text_stream.h"

#define GO "{\"name\": \"go\", \"arguments\": {\"path\": \"a\"}}"
#define HERMES_GO "<tool_call>\n" GO "\n</tool_call>"
#define WENT "go({\"path\": \"a\"})"
#define XML_GO "<tool_call>\n<function=go>\n<parameter=path>\n"
#define XML_ANY(value) XML_GO "a\n</parameter>\n<parameter=any>\n" value XML_END
#define XML_END "\n</parameter>\n</function>\n</tool_call>"
#define WENT_WITH(value) "go({\"path\": \"a\", \"any\": " value "})"
#define QUOTED(text) "<|\"|>" text "<|\"|>"

/* NULL for `parts` means that the whole answer is text. */
static const struct {
    const char *format;
    const char *text;
    const char *parts;
    bool is_cut_off;
    bool keeps_reasoning;
    const char *regex;
} cases[] = {
    {"hermes", ""},
    {"hermes", " Plain \n"},
    {"hermes", "<thin"},
    {"hermes", "a <think>b</think>"},
    {"hermes", "<<tool_call> <tool_call>\n{\"name\": \"g", .is_cut_off = true},
    {"hermes", "<think>a<b</think>\n\n\nc", "R(a<b)T(\nc)"},
    {"hermes", " \n<think>a</think>\nb", "R(a)T(b)"},
    {"hermes", "<think>cut</thi", "R(cut</thi)"},
    {"hermes",
     "<think><tool_call>\n</think>\nSo \n<tool_call>\n{\"name\": \"go\", \"arguments\": "
     "{\"path\": \"}\\\"\\\\\", \"any\": [{}]}}\n</tool_call>\n"
     "<tool_call>\n{\"name\": \"go_on\", \"arguments\": {}}\n</tool_call>\n",
     "R(<tool_call>\n)T(So)go({\"path\": \"}\\\"\\\\\", \"any\": [{}]})go_on({})"},

    /* A call in reasoning counts only if it is valid, and nothing follows. */
    {"hermes", "<think>" HERMES_GO "</think>" HERMES_GO, "R(" HERMES_GO ")" WENT},
    {"hermes", "<think>" HERMES_GO "</think>No", "R(" HERMES_GO ")T(No)"},
    {"hermes", "<think>" HERMES_GO " or not", "R(" HERMES_GO " or not)"},
    {"hermes", "<think>So " HERMES_GO, "R(So )" WENT},
    {"hermes", "<think>" HERMES_GO "?" HERMES_GO "\n</think>\n", "R(" HERMES_GO "?)" WENT},
    {"hermes", "<think><tool_call>{\"name\": \"go\", \"arguments\": {}}</tool_call>",
     "R(<tool_call>{\"name\": \"go\", \"arguments\": {}}</tool_call>)"},
    {"qwen3_xml", "<think>" XML_GO "no</think>" XML_GO "a" XML_END, "R(" XML_GO "no)" WENT},
    {"hermes", " <think>" HERMES_GO "</think>\n\n" HERMES_GO,
     "T( <think>" HERMES_GO "</think>)" WENT, .keeps_reasoning = true},
    {"hermes", "<think>So " HERMES_GO "</think>", "T(<think>So </think>)" WENT,
     .keeps_reasoning = true},
    {"hermes", "<think>a</think>\n\nb", .keeps_reasoning = true},

    /* JSON may have any spacing and order. */
    {"hermes", "<tool_call> {\n\t\"name\" : \"go_on\",\"parameters\":{ } }</tool_call>",
     "go_on({ })"},
    {"hermes", "<tool_call>[" GO "," GO "]</tool_call>", WENT WENT},
    {"granite",
     "<|tool_call|>[{\"arguments\": {\"path\": \"a\"}, \"name\": \"go\"}, "
     "{\"id\": \"name\", \"arguments\": {}, \"type\": \"function\", \"name\": \"go_on\"}]",
     WENT "go_on({})"},
    {"granite", "<tool_call>[" GO "]", WENT},
    {"phi4_mini_json", "<|tool_call|>[" GO "]<|/tool_call|>", WENT},
    {"phi4_mini_json", "So functools[" GO "]", "T(So)" WENT},
    {"phi4_mini_json", "import functools\nfunctools[{}]"},
    {"mistral", "[TOOL_CALLS][{\"name\": \"go_on\", \"arguments\": {}, \"id\": \"a1\"}, " GO "]",
     "go_on({})" WENT},
    {"mistral_args", "a[TOOL_CALLS]go_on[ARGS]{}[TOOL_CALLS]go[ARGS]{\"path\": \"a\"}",
     "T(a)go_on({})" WENT},
    {"mistral_args", "[TOOL_CALLS]go[CALL_ID]a1B2c3D4e[ARGS]{\"path\": \"a\"}", WENT},

    /* Without a marker, other JSON stays text. */
    {"llama3_json", "{\"type\": \"function\", \"name\": \"go_on\", \"parameters\": {}}",
     "go_on({})"},
    {"llama3_json", "So {" GO, "T(So {)" WENT},
    {"llama3_json", "\n{\"parameters\": {\"path\": \"a\"}, \"name\": \"go\"}\n", WENT},
    {"llama3_json", "{\"name\": \"gone\", \"parameters\": {}}"},
    {"llama3_json", "{\"name\": \"go\", \"price\": 3}"},
    {"llama3_json", "{\"parameters\": {\"path\": 1}, \"name\": \"go\"}"},
    {"llama3_json", "{\"parameters\": {}, \"name\": \"go_on\"} is the form"},
    {"llama3_json", "<|python_tag|>{\"name\": \"go\", \"parameters\": {\"any\": [",
     "go({\"any\": [)", .is_cut_off = true},

    /* What a constraint on the text lets through is a call only if it is a valid one. */
    {"hermes", HERMES_GO, WENT, .regex = "[^]*"},
    {"hermes", "<tool_call>{\"name\": \"go\", \"arguments\": {}}</tool_call>", .regex = "[^]*"},
    {"hermes", "So " HERMES_GO, .regex = "[^]*"},

    {"qwen3_xml",
     XML_GO "5\n\"\\\t</x>\n\n</parameter>\n<parameter=n>\n-12345678901234567890" XML_END,
     "go({\"path\": \"5\\n\\\"\\\\\\t</x>\\n\", \"n\": -12345678901234567890})"},
    {"qwen3_xml", XML_GO XML_END "\n<tool_call>\n<function=go_on>\n</function>\n</tool_call>",
     "go({\"path\": \"\"})go_on({})"},
    {"qwen3_xml", "So\n<function=go>\n<parameter=path>\na</parameter>\n</function>\n</tool_call>",
     "T(So)" WENT},
    {"qwen3_xml", XML_ANY("1.50e+3"), WENT_WITH("1.50e+3")},
    {"qwen3_xml", XML_ANY("True"), WENT_WITH("true")},
    {"qwen3_xml", XML_ANY("{\"a\": [null]}"), WENT_WITH("{\"a\": [null]}")},
    {"qwen3_xml", XML_ANY("[1"), WENT_WITH("\"[1\"")},
    {"qwen3_xml", XML_ANY("\"a\""), WENT_WITH("\"\\\"a\\\"\"")},
    {"qwen3_xml", XML_ANY("007"), WENT_WITH("\"007\"")},
    {"qwen3_xml", XML_GO "lo", "go({\"path\": \"lo)", .is_cut_off = true},
    {"qwen3_xml", "Write <function=f>\n"},

    {"gemma4",
     "<|tool_call>call:go{any:[1.50,{k:true,l:[]}," QUOTED("}") "],path:" QUOTED(
         "\"\n,a:") "}<tool_call|><|tool_call>call:go_on{}<tool_call|>",
     "go({\"any\":[1.50,{\"k\":true,\"l\":[]},\"}\"],\"path\":\"\\\"\\n,a:\"})go_on({})"},
};

static bool allows(const uint32_t *mask, size_t token)
{
    return (mask[token / 32] >> token % 32 & 1) != 0;
}

static void expect_allowed(const ReplyRig *rig, const char *text, bool is_whole)
{
    uint32_t mask[RIG_TOKENS / 32];
    bool is_complete = false;
    Matcher *matcher = NULL;

    EXPECT_OK(rig->prompt.constraint->start(rig->prompt.constraint, &matcher));
    for (;; text++) {
        EXPECT_OK(matcher->fill_mask(matcher, mask, &is_complete));
        if (*text == '\0') {
            break;
        }
        ck_assert_msg(allows(mask, (uint8_t)*text), "the frame forbids: %s", text);
        EXPECT_OK(matcher->accept(matcher, (uint8_t)*text));
    }
    ck_assert(is_complete == is_whole);
    matcher->destroy(matcher);
}

START_TEST(the_frame_allows_it_and_any_split_gives_the_same_parts)
{
    ReplySettings settings = {.is_split = !cases[_i].keeps_reasoning, .regex = cases[_i].regex};
    Text text = text_of(cases[_i].text);
    char as_text[256];
    ReplyRig rig;

    EXPECT_OK(call_format_find(cases[_i].format, &settings.format));
    EXPECT_OK(reply_rig_start(&rig, settings));
    expect_allowed(&rig, text.data, !cases[_i].is_cut_off);

    snprintf(as_text, sizeof as_text, "T(%.250s)", text.data);
    for (size_t piece_size = 1; piece_size <= text.size + 1; piece_size++) {
        Buffer parts = {0};

        EXPECT_OK(reply_rig_parse(&rig, text, piece_size, &parts));
        ck_assert_str_eq(parts.data, cases[_i].parts != NULL ? cases[_i].parts : as_text);
        buffer_free(&parts);
    }
    reply_rig_free(&rig);
}
END_TEST

/* It prefers the pieces of calls to single bytes. RIG_TOKENS stands for the end. */
static uint32_t pick(const uint32_t *mask, bool is_complete)
{
    size_t total = is_complete ? 60 : 0;
    uint32_t picked = RIG_TOKENS;

    for (uint32_t token = 0; token < RIG_TOKENS; token++) {
        size_t weight = token >= 256 ? 40 : token > 0 && strchr("\"{}[],:", (int)token) ? 20 : 1;

        if (allows(mask, token) && random_below(total += weight) < weight) {
            picked = token;
        }
    }
    if (total == 0) {
        ck_abort_msg("a mask is empty");
    }
    return picked;
}

/* Writes a random answer that the frame allows. False if it grows too long. */
static bool walk(const ReplyRig *rig, Buffer *text)
{
    TextStream stream = {text_decoder_start(&rig->vocabulary, NULL, 0)};
    uint32_t mask[RIG_TOKENS / 32];
    uint32_t token = 0;
    Matcher *matcher = NULL;

    text_stream_follow(&stream, rig->prompt.syntax);
    EXPECT_OK(rig->prompt.constraint->start(rig->prompt.constraint, &matcher));
    for (size_t count = 0; count < 400 && token != RIG_TOKENS; count++) {
        bool is_complete = false;

        EXPECT_OK(matcher->fill_mask(matcher, mask, &is_complete));
        token = pick(mask, is_complete);
        if (token != RIG_TOKENS) {
            EXPECT_OK(matcher->accept(matcher, token));
            EXPECT_OK(text_decoder_push(&stream.decoder, token, text));
        }
    }
    matcher->destroy(matcher);
    text_stream_free(&stream);
    return token == RIG_TOKENS;
}

/* Jansson is the judge. Numbers and keys that it cannot hold are valid JSON all the same. */
static bool is_valid_call(const Part *call)
{
    json_error_t error;
    json_t *arguments = json_loadb(call->text.data, call->text.size, JSON_ALLOW_NUL, &error);
    json_t *number = json_object_get(arguments, "n");
    size_t known = 1U + (number != NULL) + (json_object_get(arguments, "any") != NULL);
    bool is_valid = strcmp(call->name, "go_on") == 0
                        ? json_is_object(arguments) && json_object_size(arguments) == 0
                        : json_is_string(json_object_get(arguments, "path")) &&
                              (number == NULL || json_is_integer(number)) &&
                              json_object_size(arguments) == known;

    json_decref(arguments);
    return is_valid ||
           (arguments == NULL && (json_error_code(&error) == json_error_numeric_overflow ||
                                  json_error_code(&error) == json_error_null_byte_in_key));
}

/* Gives the number of calls. */
static size_t check_answer(const ReplyRig *rig, Text text)
{
    Reply reply = {rig->prompt.syntax};

    EXPECT_OK(reply_push(&reply, text, &(IdList){0}, true));
    ck_assert_msg(!reply_is_within_call(&reply), "a call is unfinished in: %s", text.data);
    for (size_t index = 0; index < reply_part_count(&reply); index++) {
        const Part *part = reply_part(&reply, index);

        ck_assert_msg(part->kind != PART_CALL || is_valid_call(part), "%s comes of: %s",
                      part->text.data, text.data);
    }

    size_t count = reply.call_count;
    ck_assert_msg(count > 0 || reply.syntax->text_kind != TEXT_NONE, "no call in: %s", text.data);
    reply_free(&reply);
    return count;
}

START_TEST(random_answers_under_the_frame_have_only_valid_calls)
{
    size_t calls = 0;

    test_seed((uint64_t)_i);
    for (unsigned bits = 0; bits < 6; bits++) {
        ReplyRig rig;

        EXPECT_OK(reply_rig_start(&rig, (ReplySettings){&call_formats[_i], bits % 2 == 1, true,
                                                        bits < 2 ? TOOLS_REQUIRED : TOOLS_AUTO,
                                                        bits >= 4 ? "[^]*" : NULL}));
        for (size_t round = 0; round < 40; round++) {
            Buffer text = {0};

            calls += walk(&rig, &text) ? check_answer(&rig, text_of_buffer(&text)) : 0;
            buffer_free(&text);
        }
        reply_rig_free(&rig);
    }
    ck_assert_uint_gt(calls, 40);
}
END_TEST

void add_tests(TCase *tests)
{
    int format_count = 0;

    while (call_formats[format_count].name != NULL) {
        format_count++;
    }
    tcase_add_loop_test(tests, the_frame_allows_it_and_any_split_gives_the_same_parts, 0,
                        COUNT_OF(cases));
    tcase_add_loop_test(tests, random_answers_under_the_frame_have_only_valid_calls, 0,
                        format_count);
}
