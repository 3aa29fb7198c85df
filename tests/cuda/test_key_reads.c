/* How often attention loads a key or a value, with Llama-3.1-8B's 4 query heads for a KV head. */
#include <stdlib.h>

#include "tests/emulation/emulation.h"
#include "tests/harness/device.h"

enum {
    GROUP = 4,
    HEAD_SIZE = 128,
    OLD_PAGES = 24,
    MOST_TOKENS = 256,
    PAGES = OLD_PAGES + MOST_TOKENS / PAGE_TOKENS,
};

/* Returns how often a row of `count` tokens loads each byte of the pages before it, on average. */
static double count_reads(size_t count)
{
    Backend *backend = NULL;
    PassLimits limits = device_limits();
    KvPool pool = {.dtype = DTYPE_BF16, .page_count = PAGES};
    KvLayer cache = {1, HEAD_SIZE};
    uint32_t positions[MOST_TOKENS];
    uint32_t pages[PAGES];

    EXPECT_OK(backend_create("cuda", 0, &backend));
    EXPECT_OK(backend->prepare(backend, &limits));
    pool.page_size = backend->kv_layer_size(&pool, &cache);
    pool.memory = device_allocate(backend, PAGES * pool.page_size);
    for (uint32_t token = 0; token < count; token++) {
        positions[token] = OLD_PAGES * PAGE_TOKENS + token;
    }
    for (uint32_t page = 0; page < PAGES; page++) {
        pages[page] = page;
    }

    Plan plan = {
        .tokens.count = count, .positions = positions, .pages = pages, .page_count = PAGES};
    Attention attention = {
        .pool = &pool,
        .cache = cache,
        .query_heads = GROUP,
        .scale = 1,
        .projected = device_blank(backend, count * (GROUP + 2) * HEAD_SIZE),
        .output = device_blank(backend, count * GROUP * HEAD_SIZE),
    };
    size_t size = OLD_PAGES * pool.page_size;
    size_t before = emulation_counts().watched_bytes;

    emulation_watch(pool.memory.data, size);
    device_run(backend, plan, (Operation){.attention = &attention}, NULL);
    size_t loaded = emulation_counts().watched_bytes - before;

    device_close(backend);
    return (double)loaded / (double)size;
}

START_TEST(four_tokens_of_a_draft_share_a_reading)
{
    ck_assert_double_eq(count_reads(1), 1);
    ck_assert_double_eq(count_reads(4), 1);
    ck_assert_double_eq(count_reads(5), 2);
    ck_assert_double_eq(count_reads(MAX_DECODE_TOKENS), 4);
}
END_TEST

START_TEST(a_prompt_shares_a_reading_among_256_queries)
{
    ck_assert_double_eq(count_reads(MOST_TOKENS), MOST_TOKENS * GROUP / 256.0);

    /* These queries give each of the three processors only one block of 128. */
    ck_assert_double_eq(count_reads(3 * 128 / GROUP), 3);
}
END_TEST

START_TEST(a_card_with_little_shared_memory_shares_it_among_128)
{
    setenv("EMULATION_MACHINE", "sm80", true);
    ck_assert_double_eq(count_reads(MOST_TOKENS), MOST_TOKENS * GROUP / 128.0);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, four_tokens_of_a_draft_share_a_reading);
    tcase_add_test(tests, a_prompt_shares_a_reading_among_256_queries);
    tcase_add_test(tests, a_card_with_little_shared_memory_shares_it_among_128);
}
