/* Tokenizing that stops early. A limit must never refuse a text that keeps to it. */
#include <stdio.h>

#include "tests/harness/suite.h"
#include "worker/text/tokenizer/tokenizer.h"

#define WORDS                                                                                               \
    "'vocab': {'a': 0, 'aa': 1, 'aaaa': 2, '▁': 3, '▁▁': 4, '▁▁▁▁': 5, 'é': 6, '<unk>': 7, " \
    "'b': 8, 'aaaab': 9}, 'merges': ['a a', 'aa aa', '▁ ▁', '▁▁ ▁▁', 'aaaa b']"
#define METASPACE "'pre_tokenizer': {'type': 'Metaspace', 'replacement': '▁', 'split': false}"

/* Each replaces parts of the fixture's byte-level tokenizer. */
static const char *const variants[] = {
    "{}",
    "{'normalizer': {'type': 'NFC'}}",
    "{'normalizer': {'type': 'Replace', 'pattern': {'String': 'aaaaaaaaaaaaaaaa'}, 'content': "
    "'a'}}",
    "{'added_tokens': [{'id': 999, 'content': '<x>', 'lstrip': true, 'rstrip': true}]}",
    "{'model': {" WORDS "}}", /* Most bytes vanish. */
    "{'model': {" WORDS "}, " METASPACE "}",
    "{'model': {" WORDS ", 'unk_token': '<unk>', 'fuse_unk': true}, " METASPACE "}",
    "{'model': {" WORDS ", 'byte_fallback': true}, " METASPACE "}",
    "{'model': {'vocab': {'a': 0, 'aa': 0}, 'merges': ['a a']}}", /* Any run is one token. */
};

static Tokenizer *create_variant(size_t index)
{
    char text[1024];
    Tokenizer *tokenizer = NULL;

    snprintf(text, sizeof text, "%s", variants[index]);
    for (char *quote = text; (quote = strchr(quote, '\'')) != NULL;) {
        *quote = '"';
    }

    json_t *file = json_load_file(FIXTURES "/llama/model/tokenizer.json", 0, NULL);
    ck_assert_int_eq(json_object_update_new(file, json_loads(text, 0, NULL)), 0);

    json_t *model = json_field(file, "model");
    for (unsigned byte = 0; byte < 256 && json_is_true(json_field(model, "byte_fallback"));
         byte++) {
        snprintf(text, sizeof text, "<0x%02X>", byte);
        json_object_set_new(json_field(model, "vocab"), text, json_integer(100 + byte));
    }

    EXPECT_OK(tokenizer_parse(file, &(TokenizerConfig){0}, &tokenizer));
    json_decref(file);
    return tokenizer;
}

static void append_run(Buffer *text, const char *unit, size_t count)
{
    while (count-- > 0) {
        EXPECT_OK(buffer_append(text, unit, strlen(unit)));
    }
}

START_TEST(a_limit_refuses_just_the_texts_that_pass_it)
{
    static const char *const units[] = {
        "a",   " ",  "\n", "b", "é", "e\xCC\x81", "日", "▁", " the", "\xE2\x84\xAA" /* Kelvin */,
        "<x>", "<s>"};
    Tokenizer *tokenizer = create_variant((size_t)_i);

    test_seed((uint64_t)_i + 1);
    for (size_t trial = 0; trial < 300; trial++) {
        Buffer text = {0};
        IdList all = {0};
        IdList within = {0};

        for (size_t run = 0; run <= trial % 3; run++) {
            append_run(&text, units[random_below(COUNT_OF(units))], 1 + random_below(200));
        }
        Text whole = text_of_buffer(&text);

        EXPECT_OK(tokenizer_encode(tokenizer, whole, (EncodingOptions){true}, &all));
        EXPECT_OK(
            tokenizer_encode(tokenizer, whole, (EncodingOptions){true, {all.count}}, &within));
        ck_assert_uint_eq(within.count, all.count);
        if (all.count > 1) {
            ck_assert_mem_eq(within.items, all.items, all.count * sizeof *all.items);
            within.count = 0;
            EXPECT_FAILURE(tokenizer_encode(tokenizer, whole,
                                            (EncodingOptions){true, {all.count - 1}}, &within),
                           STATUS_OUT_OF_RANGE, "more than");
        }
        buffer_free(&text);
        id_list_free(&all);
        id_list_free(&within);
    }
    tokenizer_destroy(tokenizer);
}
END_TEST

/* The list shows how far it got. */
START_TEST(it_stops_at_the_limit_or_before_it_begins)
{
    static const struct {
        size_t variant;
        const char *unit;
        size_t most;
        size_t made;
    } cases[] = {
        {0, "a", 1000, 0},  {1, "e\xCC\x81", 1000, 0}, {7, " ", 1000, 0},
        {7, "日", 1000, 0}, {3, "<x>", 1000, 1000},    {0, "a\n", 150000, 150001},
    };
    Tokenizer *tokenizer = create_variant(cases[_i].variant);
    Buffer text = {0};
    IdList tokens = {0};

    append_run(&text, cases[_i].unit, 100000);
    EXPECT_FAILURE(tokenizer_encode(tokenizer, text_of_buffer(&text),
                                    (EncodingOptions){false, {cases[_i].most}}, &tokens),
                   STATUS_OUT_OF_RANGE, "more than");
    ck_assert_uint_le(tokens.count, cases[_i].made);

    buffer_free(&text);
    id_list_free(&tokens);
    tokenizer_destroy(tokenizer);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_limit_refuses_just_the_texts_that_pass_it, 0, COUNT_OF(variants));
    tcase_add_loop_test(tests, it_stops_at_the_limit_or_before_it_begins, 0, 6);
}
