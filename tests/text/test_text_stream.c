/* Streamed text, for every way of cutting it into tokens. */
#include "common/utf8.h"
#include "tests/harness/suite.h"
#include "worker/text/output/text_stream.h"

typedef struct {
    const char *text;
    const char *stops[2];
    const char *expected;
    bool stops_early;
} Example;

static const Example examples[] = {
    {"a🙂日é", {NULL}, "a🙂日é"},
    {"ab\xF0\x9F\x99", {NULL}, "ab" UTF8_REPLACEMENT},
    {"\xE6\x97x\x80", {NULL}, UTF8_REPLACEMENT "x" UTF8_REPLACEMENT},
    {"one END two", {"END"}, "one ", true},
    {"aaab aab c", {"aab "}, "a", true},
    {"x日本y", {"y", "本"}, "x日", true},
    {"EN ENX EN", {"END"}, "EN ENX EN"},
    {"END", {"END"}, "", true},
};

/* Bit i of `cuts` ends a token after byte i. */
static Vocabulary cut_into_tokens(const char *text, size_t cuts, TokenBytes *tokens)
{
    Vocabulary vocabulary = {{tokens, 0, text}};

    for (uint32_t start = 0, end = 1; text[end - 1] != '\0'; end++) {
        if (cuts >> (end - 1) & 1 || text[end] == '\0') {
            tokens[vocabulary.ordinary.count++] = (TokenBytes){start, end - start};
            start = end;
        }
    }
    return vocabulary;
}

/* Pushes tokens 0, 1, ... and says how many went in. */
static size_t stream_all(TextStream *stream, Buffer *joined)
{
    size_t count = vocabulary_size(stream->decoder.vocabulary);
    uint32_t token = 0;

    for (; token < count && !stream->stopped; token++) {
        EXPECT_OK(text_stream_push(stream, &token, token + 1 == count));

        Text chunk = text_stream_released(stream);
        ck_assert(utf8_valid_prefix(chunk.data, chunk.size) == chunk.size);
        EXPECT_OK(buffer_append(joined, chunk.data, chunk.size));
    }
    text_stream_free(stream);
    return token;
}

START_TEST(chunks_are_whole_characters_and_join_to_the_answer)
{
    const Example *example = &examples[_i];
    TokenBytes tokens[16];
    Text stops[2];
    size_t stop_count = 0;

    for (; stop_count < 2 && example->stops[stop_count] != NULL; stop_count++) {
        stops[stop_count] = text_of(example->stops[stop_count]);
    }

    for (size_t cuts = 0; cuts < (size_t)1 << strlen(example->text); cuts++) {
        Vocabulary vocabulary = cut_into_tokens(example->text, cuts, tokens);
        TextStream stream = {text_decoder_start(&vocabulary, NULL, 0), stops, stop_count};
        Buffer joined = {0};

        stream_all(&stream, &joined);
        ck_assert_str_eq(joined.data, example->expected);
        ck_assert(stream.stopped == example->stops_early);
        buffer_free(&joined);
    }
}
END_TEST

START_TEST(a_stop_string_in_fallback_tokens_stops_at_once)
{
    TokenBytes tokens[] = {{0, 3}, {3, 1, true}, {4, 1, true}, {5, 1}};
    Vocabulary vocabulary = {{tokens, COUNT_OF(tokens), " hi\n\nx"}, .strips_leading_space = true};
    Text stop = text_of("\n");

    /* The leading space goes only where no text came before. */
    for (size_t context = 0; context < 2; context++) {
        TextStream stream = {text_decoder_start(&vocabulary, &(uint32_t){3}, context), &stop, 1};
        Buffer joined = {0};

        ck_assert_uint_eq(stream_all(&stream, &joined), 2);
        ck_assert_str_eq(joined.data, context > 0 ? " hi" : "hi");
        buffer_free(&joined);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, chunks_are_whole_characters_and_join_to_the_answer, 0,
                        COUNT_OF(examples));
    tcase_add_test(tests, a_stop_string_in_fallback_tokens_stops_at_once);
}
