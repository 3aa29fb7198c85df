/* The search for drafts, against a scan of the whole history. */
#include "tests/harness/suite.h"
#include "worker/engine/speculation/history.h"
#include "worker/forward/sampling.h"

enum {
    VOCAB = 200
};

static size_t length_at(const Tokens *tokens, size_t position)
{
    size_t end = tokens_count(tokens);
    size_t length = 0;

    while (length < smaller(position, LONGEST_MATCH) &&
           tokens_at(tokens, position - 1 - length) == tokens_at(tokens, end - 1 - length)) {
        length++;
    }
    return length;
}

static size_t longest_from(const Tokens *tokens, size_t first, Text mask)
{
    size_t longest = 0;

    for (size_t position = first; position < tokens_count(tokens); position++) {
        if (sampling_mask_allows(mask, tokens_at(tokens, position))) {
            longest = larger(longest, length_at(tokens, position));
        }
    }
    return longest;
}

/* Text that often repeats a stretch of what came before. */
static uint32_t *random_text(size_t count)
{
    uint32_t *text = test_allocate(count, sizeof *text);

    for (size_t at = 0, distance = 0; at < count; at++) {
        if (random_below(8) == 0) {
            distance = random_below(2) * random_below(smaller(at, 20000) + 1);
        }
        text[at] = distance > 0 ? text[at - distance] : (uint32_t)random_below(VOCAB);
    }
    return text;
}

/* The longest of 1, 2, 4 and 8 that is no more than `length`. */
static size_t indexed_length(size_t length)
{
    return length >= 8 ? 8 : length >= 4 ? 4 : smaller(length, 2);
}

/* The last two outgrow the prompt's index and the answer's. */
START_TEST(it_finds_what_a_scan_finds_down_to_an_indexed_length)
{
    static const size_t sizes[][2] = {{1, 700}, {3000, 700}, {40000, 700}, {5, 40000}};
    size_t prompt_count = sizes[_i / 2][0];
    size_t count = prompt_count + sizes[_i / 2][1];
    char bits[VOCAB / 8];
    Text mask = {bits, _i % 2 ? sizeof bits : 0};
    NgramIndex index = {0};
    size_t searches = 0;
    size_t misses = 0;

    test_seed((uint64_t)_i);
    const uint32_t *text = random_text(count);
    EXPECT_OK(history_index_prompt(text, prompt_count, &index));
    History history = history_start(text, prompt_count, &index);

    for (size_t at = prompt_count; at < count; at++) {
        EXPECT_OK(id_list_push(&history.tokens.own, text[at]));
        if (at + 300 >= count) {
            size_t first = larger(index.first, history.answer_index.first - prompt_count);

            memset(bits, (int)random_below(256), sizeof bits);
            Match match = history_find(&history, mask);
            ck_assert(match.length == 0 ||
                      (match.length == length_at(&history.tokens, match.position) &&
                       sampling_mask_allows(mask, text[match.position])));
            misses += match.length < indexed_length(longest_from(&history.tokens, first, mask));
            searches++;
        }
        EXPECT_OK(history_index_answer(&history));
    }

    /* A chain is followed only so far, and other runs may fill that much of it. */
    ck_assert_uint_le(misses, searches / 100);
    ck_assert_uint_le(larger(index.capacity, history.answer_index.capacity), MAX_INDEXED_TOKENS);
    history_free(&history);
    ngram_index_free(&index);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, it_finds_what_a_scan_finds_down_to_an_indexed_length, 0, 8);
}
