/* Harmony's answers, from their tokens to their parts, with markers that are special or not. */
#include "tests/harness/reply_rig.h"
#include "tests/harness/suite.h"
#include "worker/text/output/text_stream.h"

#define NEXT "<|end|><|start|>assistant"
#define ANALYSIS "<|channel|>analysis<|message|>"
#define PREAMBLE "<|channel|>commentary<|message|>"
#define FINAL "<|channel|>final<|message|>"
#define PATH "<|message|>{\"path\": \"a\"}"
#define GO "<|channel|>commentary to=functions.go <|constrain|>json" PATH
#define WENT "go({\"path\": \"a\"})"

typedef enum {
    WHOLE,
    CUT_OFF,   /* The frame allows the text, but not its end. */
    FORBIDDEN, /* Only a model that is not constrained writes this. */
} Validity;

static const struct {
    const char *text;
    const char *parts;
    Validity validity;
    ToolChoice choice;
    const char *regex;
    const char *prompt;
    const char *stop;
} cases[] = {
    {FINAL " Yes\n", "T( Yes\n)"},
    {ANALYSIS "a<b" NEXT FINAL "c", "R(a<b)T(c)"},
    {ANALYSIS NEXT FINAL, "T()"},
    {ANALYSIS "a" NEXT ANALYSIS NEXT ANALYSIS "b", "R(a\nb)"},
    {ANALYSIS "a" NEXT PREAMBLE "b" NEXT ANALYSIS "c" NEXT FINAL "d", "R(a)T(b)R(\nc)T(\nd)"},
    {"<|channel|>final <|constrain|>JSON<|message|>{}", "T({})"},

    /* The recipient makes a call, wherever it stands. */
    {ANALYSIS "a" NEXT PREAMBLE "b" NEXT GO, "R(a)T(b)" WENT},
    {" to=functions.go<|channel|>commentary json" PATH, WENT},
    {" to=functions.go_on<|channel|>analysis<|message|>{}\n", "go_on({})"},
    {"<|channel|>commentary to=functions.go<|constrain|>json" PATH, WENT},
    {"<|channel|>analysis to=functions.go code" PATH, WENT},
    {ANALYSIS "to=functions.go {}", "R(to=functions.go {})"},

    /* A header that is cut off leaves nothing. */
    {ANALYSIS "a<|end|>", "R(a)", CUT_OFF},
    {ANALYSIS "a<|end|><|start|>assi", "R(a)", CUT_OFF},
    {ANALYSIS "a" NEXT "<|channel|>fin", "R(a)", CUT_OFF},
    {"<|channel|>commentary to=functions.go <|constrain|>js", "T()", CUT_OFF},
    {"<|channel|>commentary to=functions.go<|message|>{\"pa", "go({\"pa)", CUT_OFF},

    /* Users of other servers have reported these faults of the model. */
    {"Plain text", "T(Plain text)", FORBIDDEN},
    {ANALYSIS "a" FINAL "b", "R(a)T(b)", FORBIDDEN},
    {ANALYSIS "a<|end|>assistant" FINAL "b", "R(a)T(b)", FORBIDDEN},
    {ANALYSIS "a<|end|>\n<|start|>assistant" FINAL "b", "R(a)T(b)", FORBIDDEN},
    {ANALYSIS "a<|end|>b", "R(a)T(b)", FORBIDDEN},
    {"<|channel|>final Hello", "T(Hello)", FORBIDDEN},
    {"<|channel|>analysis?? 2<|channel|>commentary<|message|>a", "R(a)", FORBIDDEN},
    {"<|channel|>answer<|message|>a", "T(a)", FORBIDDEN},
    {"<|channel|>analysis to=python code<|message|>1+1", "R(1+1)", FORBIDDEN},
    {"<|channel|>commentary to=functions.gone<|message|>{}", "T({})", FORBIDDEN},

    {ANALYSIS "a" NEXT GO, "R(a)" WENT, .choice = TOOLS_REQUIRED},
    {ANALYSIS "a", "R(a)", CUT_OFF, TOOLS_REQUIRED},
    {PREAMBLE "a", "T(a)", FORBIDDEN, TOOLS_REQUIRED},
    {FINAL "a", "T(a)", FORBIDDEN, TOOLS_REQUIRED},
    {ANALYSIS "a" NEXT FINAL "b", "R(a)T(b)", .choice = TOOLS_NONE},
    {GO, "T({\"path\": \"a\"})", FORBIDDEN, TOOLS_NONE},
    {ANALYSIS "a" NEXT FINAL "12", "R(a)T(12)", .regex = "\\d+"},
    {ANALYSIS "a" NEXT GO, "R(a)" WENT, .regex = "\\d+"},
    {PREAMBLE "12", "T(12)", FORBIDDEN, .regex = "\\d+"},

    /* The prompt may have opened a message. */
    {"a" NEXT FINAL "b", "R(a)T(b)", .prompt = ANALYSIS},
    {"a" NEXT GO, "T(a)" WENT, .prompt = FINAL "So"},
    {"12", "T(12)", .regex = "\\d+", .prompt = FINAL},

    /* Stop strings skip reasoning and headers. */
    {ANALYSIS "a" NEXT PREAMBLE "b" NEXT ANALYSIS "a" NEXT FINAL "cad", "R(a)T(b)R(\na)T(\nc)",
     .stop = "a"},
    {PREAMBLE "b" NEXT GO, "T(b)" WENT, .stop = "."},
    {PREAMBLE "b.c" NEXT GO, "T(b)", .stop = "."},
    {PREAMBLE "a" NEXT FINAL "b", "T(a\nb)", .stop = "ab"},
    {ANALYSIS "a" NEXT FINAL "b", "R(a)", .stop = "<|end|>"},
};

/* Each marker becomes its token, unless `spells_markers` is set. Each other byte is a token. */
static IdList tokenize(const ReplyRig *rig, Text text, bool spells_markers)
{
    IdList tokens = {0};

    while (text.size > 0) {
        Text marker = marker_at(text);
        uint32_t token = (uint8_t)text.data[0];
        bool is_marker = !spells_markers && marker.size > 0 &&
                         marker_find_token(marker, &rig->vocabulary, &token);

        EXPECT_OK(id_list_push(&tokens, token));
        text = text_after(text, is_marker ? marker.size : 1);
    }
    return tokens;
}

static Validity judge(const ReplyRig *rig, const IdList *tokens)
{
    uint32_t mask[RIG_TOKENS / 32];
    bool is_complete = false;
    Matcher *matcher = NULL;
    size_t count = 0;

    EXPECT_OK(rig->prompt.constraint->start(rig->prompt.constraint, &matcher));
    for (;; count++) {
        EXPECT_OK(matcher->fill_mask(matcher, mask, &is_complete));
        if (count == tokens->count ||
            (mask[tokens->items[count] / 32] >> tokens->items[count] % 32 & 1) == 0) {
            break;
        }
        EXPECT_OK(matcher->accept(matcher, tokens->items[count]));
    }
    matcher->destroy(matcher);
    return count < tokens->count ? FORBIDDEN : is_complete ? WHOLE : CUT_OFF;
}

/* The parser gets the text of `step` tokens at a time. Returns the count of reasoning tokens. */
static size_t hear(const ReplyRig *rig, const IdList *tokens, const char *stop, size_t step,
                   Buffer *parts)
{
    Text stop_text = text_of(stop != NULL ? stop : "");
    TextStream stream = {text_decoder_start(&rig->vocabulary, NULL, 0), &stop_text, stop != NULL};
    Reply reply = {rig->prompt.syntax};
    Buffer text = {0};

    text_stream_follow(&stream, rig->prompt.syntax);
    for (size_t first = 0, end = 0; end < tokens->count && !stream.stopped;) {
        EXPECT_OK(text_stream_push(&stream, &tokens->items[end], end + 1 == tokens->count));
        EXPECT_OK(buffer_append(&text, stream.released.data, stream.released.size));

        bool is_last = ++end == tokens->count || stream.stopped;
        if (is_last || end - first == step) {
            EXPECT_OK(reply_push(&reply, text_of_buffer(&text),
                                 &(IdList){tokens->items + first, end - first}, is_last));
            EXPECT_OK(reply_rig_write_deltas(&reply, parts));
            text.size = 0;
            first = end;
        }
    }
    EXPECT_OK(buffer_append_string(parts, ")"));

    size_t count = reply.reasoning_tokens;
    buffer_free(&text);
    reply_free(&reply);
    text_stream_free(&stream);
    return count;
}

static void expect_parts(const ReplyRig *rig, const IdList *tokens, const char *stop,
                         const char *expected, size_t *reasoning_tokens)
{
    for (size_t step = 1; step <= tokens->count; step += 1 + step / 4) {
        Buffer parts = {0};
        size_t count = hear(rig, tokens, stop, step, &parts);

        ck_assert_str_eq(parts.data, expected);
        ck_assert(step == 1 || count == *reasoning_tokens);
        *reasoning_tokens = count;
        buffer_free(&parts);
    }
}

static void start(ReplyRig *rig, ReplySettings settings)
{
    EXPECT_OK(call_format_find("harmony", &settings.format));
    EXPECT_OK(reply_rig_start(rig, settings));
}

START_TEST(an_answer_has_the_same_parts_however_it_is_cut)
{
    for (int is_special = 0; is_special < 2; is_special++) {
        ReplyRig rig;

        start(&rig, (ReplySettings){.has_special_markers = is_special,
                                    .choice = cases[_i].choice,
                                    .regex = cases[_i].regex,
                                    .prompt = cases[_i].prompt});

        IdList tokens = tokenize(&rig, text_of(cases[_i].text), !is_special);
        ck_assert_int_eq(judge(&rig, &tokens), cases[_i].validity);
        expect_parts(&rig, &tokens, cases[_i].stop, cases[_i].parts, &(size_t){0});
        id_list_free(&tokens);
        reply_rig_free(&rig);
    }
}
END_TEST

START_TEST(the_letters_of_a_special_marker_are_text)
{
    ReplyRig rig;

    start(&rig, (ReplySettings){.has_special_markers = true, .prompt = ANALYSIS});

    IdList tokens = tokenize(&rig, text_of(NEXT GO), true);
    ck_assert_int_eq(judge(&rig, &tokens), WHOLE);
    expect_parts(&rig, &tokens, NULL, "R(" NEXT GO ")", &(size_t){0});
    id_list_free(&tokens);
    reply_rig_free(&rig);
}
END_TEST

START_TEST(the_headers_around_reasoning_count_as_reasoning)
{
    size_t count = 0;
    ReplyRig rig;

    start(&rig, (ReplySettings){.has_special_markers = true});

    IdList tokens = tokenize(&rig, text_of(ANALYSIS "ab" NEXT FINAL "cde"), false);
    expect_parts(&rig, &tokens, NULL, "R(ab)T(cde)", &count);
    ck_assert_uint_eq(count, tokens.count - strlen("cde"));
    id_list_free(&tokens);
    reply_rig_free(&rig);
}
END_TEST

START_TEST(a_header_that_never_ends_is_not_held_back_for_ever)
{
    ReplyRig rig;

    start(&rig, (ReplySettings){0});

    Reply reply = {rig.prompt.syntax};
    EXPECT_OK(reply_push(&reply, text_of("<|channel|>final "), &(IdList){0}, false));
    for (size_t count = 0; count < 300; count++) {
        EXPECT_OK(reply_push(&reply, text_of("é"), &(IdList){0}, false));
    }
    ck_assert_uint_eq(reply_part_count(&reply), 1);
    ck_assert_uint_eq(reply_part(&reply, 0)->text.size, 300 * strlen("é"));
    reply_free(&reply);
    reply_rig_free(&rig);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, an_answer_has_the_same_parts_however_it_is_cut, 0, COUNT_OF(cases));
    tcase_add_test(tests, the_letters_of_a_special_marker_are_text);
    tcase_add_test(tests, the_headers_around_reasoning_count_as_reasoning);
    tcase_add_test(tests, a_header_that_never_ends_is_not_held_back_for_ever);
}
