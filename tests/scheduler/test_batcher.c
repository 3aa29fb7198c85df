/* Which streams run. */
#include "common/hash.h"
#include "tests/scheduler/jobs.h"

START_TEST(every_stream_finishes_within_a_small_pool_and_budget)
{
    static const char *const names[] = {"", "a", "b", "c", "d", "e"};

    test_seed((uint64_t)_i);
    pool_pages = PAGES * (1 + random_below(3));
    cache_shape = (CacheShape){TOKENS_PER_PAGE, (size_t)_i / 2 % 3, 1 + random_below(12)};

    if (_i % 12 >= 6 && cache_shape.sliding_tables == 0) {
        cache_shape = (CacheShape){TOKENS_PER_PAGE, .state_pages = 3, 1, 2};
    }

    /* Where there is one pool's worth of pages, the longest stream just fits. */
    PagePool pool = {.shape = cache_shape, .cache.hash = _i % 2 ? hash_once : NULL};
    pool_pages += sequence_peak_pages(&pool, LONGEST, BUDGET) - PAGES;
    open_batcher(_i % 2, 1 + random_below(ROWS), 7);
    batcher.limits.tokens = batcher.limits.rows + random_below(4);
    for (size_t index = 1; index < COUNT_OF(names); index++) {
        EXPECT_OK(bind_adapter((Binding){names[index], .pin = index == 1}, index, index));
    }

    for (size_t count = 0; count < 60; count++) {
        size_t prompt = 1 + random_below(30);

        scores_prompts = random_below(3) == 0;
        submit(names[random_below(COUNT_OF(names))], prompt,
               prompt + random_below(LONGEST - prompt + 1),
               random_below(3) < (size_t)_i % 3 ? (int32_t)random_below(41) - 20 : 0);

        for (size_t batches = random_below(8); batches > 0; batches--) {
            ck_assert(run_batch() || batcher.queue.count == 0);
        }
    }
    finish_all();
}
END_TEST

START_TEST(a_long_prompt_does_not_stall_a_running_stream)
{
    open_batcher(false, ROWS, SIZE_MAX);
    const Job *running = submit("", 1, 12, 0);
    run_batch();

    const Job *urgent = submit("", 5 * (size_t)BUDGET, 5 * (size_t)BUDGET, -100);
    for (size_t batch = 0; batch < 5; batch++) {
        run_batch();
        ck_assert(running->last_count == 1 && urgent->last_count == BUDGET);
    }
    finish_all();
}
END_TEST

START_TEST(a_scored_prompt_is_cut_to_the_outputs_that_decoding_leaves)
{
    open_batcher(false, ROWS, SIZE_MAX);
    const Job *running[] = {submit("", 1, 12, 0), submit("", 1, 12, 0)};
    run_batch();

    scores_prompts = true;
    const Job *scored = submit("", 20, 20, -100);
    while (!scored->is_finished) {
        run_batch();
        ck_assert(running[0]->last_count == 1 && running[1]->last_count == 1);
        ck_assert_uint_eq(scored->last_count, OUTPUTS - 2);
    }
    finish_all();
}
END_TEST

START_TEST(urgent_prompts_get_in_when_answers_have_every_token)
{
    open_batcher(false, 2, SIZE_MAX);
    batcher.limits.tokens = 2;

    for (int32_t priority = 0; priority > -2; priority--) {
        submit("", 1, 9, priority);
        submit("", 1, 9, priority);
        ck_assert(run_batch());
    }
    finish_all();
}
END_TEST

START_TEST(priority_goes_first_until_another_has_waited_long_enough)
{
    open_batcher(false, 1, SIZE_MAX);
    const Job *patient = submit("", 1, 1, INT32_MAX);

    while (!patient->is_finished) {
        const Job *urgent = submit("", 1, 1, INT32_MIN);
        run_batch();
        ck_assert(urgent->is_finished || patient->is_finished);
    }
    ck_assert(now > 300 && now < 320);
    finish_all();
}
END_TEST

/* One flood would keep the pages, and the other the adapter memory. */
START_TEST(a_flood_of_small_streams_does_not_starve_a_large_one)
{
    open_batcher(false, ROWS, 2);
    EXPECT_OK(bind_adapter((Binding){"large"}, 1, 2));
    EXPECT_OK(bind_adapter((Binding){"popular"}, 2, 1));
    submit("popular", 1, 4, 0);
    run_batch();

    const Job *large = _i == 0 ? submit("", LONGEST, LONGEST, 0) : submit("large", 1, 2, 0);
    while (!large->is_finished) {
        submit("popular", 1, 4, 0);
        run_batch();
        ck_assert(now < 20);
    }
    finish_all();
}
END_TEST

START_TEST(a_stream_that_waits_for_step_sequences_holds_up_nobody)
{
    static const uint32_t tokens[LONGEST / 2];
    Sequence stepped = {0};
    Placement placement;

    open_batcher(false, ROWS, 2);
    EXPECT_OK(bind_adapter((Binding){"other"}, 1, 2));
    EXPECT_OK(bind_adapter((Binding){"held"}, 2, 1));
    EXPECT_OK(sequence_extend(&resources, &stepped,
                              &(Extension){.tokens = tokens, .count = COUNT_OF(tokens)},
                              &placement));
    sequence_set_adapter(&resources, &stepped, version_of("held"));
    EXPECT_OK(sequence_hold_adapter(&resources, &stepped, 0));

    const Job *needs_pages = submit("", LONGEST - 1, LONGEST, 0);
    const Job *needs_memory = submit("other", 1, 2, 0);
    const Job *small = submit("held", 2, 9, 0);
    while (run_batch()) {
    }
    ck_assert(small->is_finished && !needs_pages->is_finished && !needs_memory->is_finished);

    sequence_clear(&resources, &stepped);
    finish_all();
}
END_TEST

/* The first lacks pages, and the second adapter memory. */
START_TEST(a_stream_that_step_sequences_starve_for_long_is_refused)
{
    static const uint32_t tokens[LONGEST - TOKENS_PER_PAGE];
    Sequence stepped = {0};
    Placement placement;
    Work work[ROWS];

    open_batcher(false, ROWS, 2);
    EXPECT_OK(bind_adapter((Binding){"other"}, 1, 2));
    EXPECT_OK(bind_adapter((Binding){"held"}, 2, 1));
    EXPECT_OK(sequence_extend(&resources, &stepped,
                              &(Extension){.tokens = tokens, .count = COUNT_OF(tokens)},
                              &placement));
    sequence_set_adapter(&resources, &stepped, version_of("held"));
    EXPECT_OK(sequence_hold_adapter(&resources, &stepped, 0));

    Job *job = _i == 0 ? submit("", 9, 9, 0) : submit("other", 1, 1, 0);
    while (now <= MAX_STARVED_SECONDS) {
        ck_assert(!run_batch() && batcher.lacks_resources &&
                  batcher.needs_pages_from_steps == (_i == 0));
    }
    ck_assert(batcher_schedule(&batcher, now, work) == 1 && work[0].count == 0);
    ck_assert_int_eq(job->stream.failure.code, STATUS_RESOURCE_EXHAUSTED);

    cancel(job);
    sequence_clear(&resources, &stepped);
    finish_all();
}
END_TEST

static size_t hashes;

static bool count_hash(const void *data, size_t size, Digest *digest)
{
    hashes++;
    return hash_once(data, size, digest);
}

/* Its start is in the cache, because a Step sequence holds that, and the rest does not fit. */
START_TEST(a_waiting_prompt_is_hashed_once_and_starts_when_its_pages_come)
{
    static const uint32_t tokens[LONGEST - TOKENS_PER_PAGE];
    size_t shared = (size_t)6 * TOKENS_PER_PAGE;
    Sequence sharing = {0};
    Sequence other = {0};
    Placement placement;

    open_batcher(true, ROWS, SIZE_MAX);
    EXPECT_OK(sequence_extend(&resources, &other, &(Extension){.tokens = tokens, .count = 9},
                              &placement));
    EXPECT_OK(sequence_extend(&resources, &sharing, &(Extension){.tokens = tokens, .count = shared},
                              &placement));
    sequence_advance(&resources, &sharing, shared);

    Job *waiting = submit("", COUNT_OF(tokens), COUNT_OF(tokens), 0);
    memcpy(waiting->prompt, tokens, sizeof tokens);
    resources.pages.cache.hash = count_hash;
    for (size_t batch = 0; batch < 20; batch++) {
        ck_assert(!run_batch());
    }
    ck_assert_uint_eq(hashes, 6 + 1);

    if (_i == 0) {
        sequence_clear(&resources, &other);
    } else {
        /* The pages that are left would not do, but now the cache has two more of its own. */
        Extension more = {
            .position = shared, .tokens = tokens, .count = (size_t)2 * TOKENS_PER_PAGE};
        sequence_truncate(&resources, &other, 1);
        EXPECT_OK(sequence_extend(&resources, &sharing, &more, &placement));
        ck_assert(!run_batch());
        sequence_advance(&resources, &sharing, more.count);
    }
    ck_assert(run_batch() && waiting->stream.cached_tokens >= shared);

    sequence_clear(&resources, &sharing);
    sequence_clear(&resources, &other);
    finish_all();
}
END_TEST

START_TEST(a_stream_behind_many_blocked_ones_is_visited_within_a_few_batches)
{
    size_t blocked = 1 + (size_t)_i * 3;

    open_batcher(false, ROWS, 2);
    for (size_t number = 0; number < blocked; number++) {
        EXPECT_OK(bind_adapter((Binding){name_of(number)}, 2 + number, 2));
    }
    EXPECT_OK(bind_adapter((Binding){"held"}, 1, 1));
    const Job *running = submit("held", 1, 30, 0);
    run_batch();

    for (size_t number = 0; number < blocked; number++) {
        submit(name_of(number), 1, 1, 0);
    }
    const Job *last = submit("", 1, 1, 0);
    for (size_t batch = 0; batch <= blocked / ROWS; batch++) {
        ck_assert(run_batch() && running->last_count == 1);
        ck_assert(batch > 0 || blocked < (size_t)2 * ROWS || !last->is_finished);
    }
    ck_assert(last->is_finished);
    ck_assert_uint_eq(version_of(name_of(0))->waiting_streams, 1);
    finish_all();
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, every_stream_finishes_within_a_small_pool_and_budget, 0, 90);
    tcase_add_test(tests, a_long_prompt_does_not_stall_a_running_stream);
    tcase_add_test(tests, a_scored_prompt_is_cut_to_the_outputs_that_decoding_leaves);
    tcase_add_test(tests, urgent_prompts_get_in_when_answers_have_every_token);
    tcase_add_test(tests, priority_goes_first_until_another_has_waited_long_enough);
    tcase_add_loop_test(tests, a_flood_of_small_streams_does_not_starve_a_large_one, 0, 2);
    tcase_add_test(tests, a_stream_that_waits_for_step_sequences_holds_up_nobody);
    tcase_add_loop_test(tests, a_stream_that_step_sequences_starve_for_long_is_refused, 0, 2);
    tcase_add_loop_test(tests, a_waiting_prompt_is_hashed_once_and_starts_when_its_pages_come, 0,
                        2);
    tcase_add_loop_test(tests, a_stream_behind_many_blocked_ones_is_visited_within_a_few_batches, 0,
                        20);
}
