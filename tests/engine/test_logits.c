/* The forms of returned logits, on values that a model rarely gives: ties, and sorted lines. */
#include <math.h>
#include <stdlib.h>

#include "common/dtype.h"
#include "common/random.h"
#include "common/sizes.h"
#include "tests/harness/suite.h"
#include "worker/forward/logits.h"

enum {
    VOCAB = 3001,
    LINES = 4
};

static float logits[LINES][VOCAB];
static const float *sorted_line;

static int compare_tokens(const void *first, const void *second)
{
    uint32_t one = *(const uint32_t *)first;
    uint32_t other = *(const uint32_t *)second;

    if (sorted_line[one] != sorted_line[other]) {
        return sorted_line[one] > sorted_line[other] ? -1 : 1;
    }
    return (one > other) - (one < other);
}

static const size_t counts[] = {1, 2, 63, MAX_TOP_LOGITS};

START_TEST(top_logits_are_sorted_with_ties_by_the_lower_token)
{
    static uint32_t tokens[LINES * MAX_TOP_LOGITS];
    static float top[LINES * MAX_TOP_LOGITS];
    uint32_t expected[VOCAB];
    size_t count = counts[_i];

    for (size_t token = 0; token < VOCAB; token++) {
        logits[0][token] = (float)(random_at(1, token) % 50) - 60;
        logits[1][token] = (float)token;
        logits[2][token] = token % 2 == 0 ? -0.0F : 0.0F;
        logits[3][token] = token % 1000 == 999 ? 1 : -INFINITY;
    }
    logits_write(&(LogitsTarget){.top_count = count, tokens, top}, (float *)logits, LINES, VOCAB);

    for (size_t line = 0; line < LINES; line++) {
        for (uint32_t token = 0; token < VOCAB; token++) {
            expected[token] = token;
        }
        sorted_line = logits[line];
        qsort(expected, VOCAB, sizeof *expected, compare_tokens);

        ck_assert_mem_eq(tokens + line * count, expected, count * sizeof *expected);
        for (size_t place = 0; place < count; place++) {
            ck_assert(top[line * count + place] == logits[line][expected[place]]);
        }
    }
}
END_TEST

START_TEST(bf16_logits_round_ties_to_even)
{
    static const uint32_t given[] = {0x3F808000, 0x3F818000, 0x3F808001, 0xBF817FFF, 0x7F7FFFFF};
    static const uint16_t rounded[] = {0x3F80, 0x3F82, 0x3F81, 0xBF81, 0x7F80};
    uint16_t actual[VOCAB];

    for (size_t token = 0; token < VOCAB; token++) {
        logits[0][token] = float_from_bits(given[token % COUNT_OF(given)]);
    }
    logits_write(&(LogitsTarget){.bf16 = actual}, logits[0], 1, VOCAB);

    for (size_t token = 0; token < VOCAB; token++) {
        ck_assert_uint_eq(actual[token], rounded[token % COUNT_OF(rounded)]);
    }
}
END_TEST

START_TEST(the_top_count_has_a_limit)
{
    EXPECT_OK(logits_check_top_count(MAX_TOP_LOGITS, VOCAB));
    EXPECT_FAILURE(logits_check_top_count(MAX_TOP_LOGITS + 1, VOCAB), STATUS_INVALID_ARGUMENT,
                   "from 1 to 1024");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, top_logits_are_sorted_with_ties_by_the_lower_token, 0,
                        COUNT_OF(counts));
    tcase_add_test(tests, bf16_logits_round_ties_to_even);
    tcase_add_test(tests, the_top_count_has_a_limit);
}
