/* How adapters share rows, prompt tokens and pages, and how prompts share their work. */
#include "tests/scheduler/jobs.h"

static void open_with_adapters(bool has_cache, size_t rows)
{
    open_batcher(has_cache, rows, SIZE_MAX);
    EXPECT_OK(bind_adapter((Binding){"a"}, 1, 1));
    EXPECT_OK(bind_adapter((Binding){"b"}, 2, 1));
}

static void flood(const char *adapter, size_t prompt, size_t final_length, int32_t priority)
{
    for (size_t count = 0; count < 30; count++) {
        submit(adapter, prompt, final_length, priority);
    }
}

/* Counts the adapter's unfinished streams that had a row in the last batch. */
static size_t rows_of(const char *adapter)
{
    const Stream *stream = NULL;
    size_t rows = 0;

    TAILQ_FOREACH (stream, &batcher.queue.streams, link) {
        rows += stream->sequence.adapter == version_of(adapter) && ((Job *)stream)->last_count > 0;
    }
    return rows;
}

START_TEST(the_iterator_visits_adapters_round_robin)
{
    static const char *const adapters[] = {"a", "a", "a", "a", "b", "b", ""};
    static const size_t order[] = {0, 4, 6, 1, 5, 2, 3};
    Job *jobs[COUNT_OF(adapters)];
    QueueIterator iterator;

    open_with_adapters(false, ROWS);
    for (size_t index = 0; index < COUNT_OF(adapters); index++) {
        jobs[index] = submit(adapters[index], 1, 1, 0);
    }

    iterator_begin(&batcher.queue, &iterator);
    for (size_t index = 0; index < COUNT_OF(order); index++) {
        ck_assert_ptr_eq(iterator_next(&iterator), &jobs[order[index]]->stream);
    }
    ck_assert_ptr_null(iterator_next(&iterator));
    finish_all();
}
END_TEST

START_TEST(one_adapter_has_every_row_until_another_wants_some)
{
    open_with_adapters(false, 4);
    flood("a", 1, 8, 0);
    run_batch();
    ck_assert_uint_eq(rows_of("a"), 4);

    now += 1000;
    const Job *brief = submit("b", 1, 1, -_i);
    run_batch();
    ck_assert(brief->is_finished && rows_of("a") == 3);
    run_batch();
    ck_assert_uint_eq(rows_of("a"), 4);

    flood("b", 1, 8, 0);
    run_batch();
    ck_assert(rows_of("a") == 2 && rows_of("b") == 2 && batcher.preemptions == 0);
    finish_all();
}
END_TEST

START_TEST(a_less_urgent_adapter_gets_no_share_and_blocks_no_other)
{
    open_with_adapters(false, 4);
    flood("a", 1, 8, 0);
    flood("b", 1, 8, 1);
    run_batch();
    ck_assert(rows_of("a") == 4 && rows_of("b") == 0);

    now += 1000;
    flood("", 1, 8, 0);
    run_batch();
    ck_assert(rows_of("a") == 2 && rows_of("b") == 0 && rows_of("") == 2);
    finish_all();
}
END_TEST

/* A priority of -1 is a head start of five batches, however many streams have it. */
START_TEST(an_urgent_backlog_holds_up_other_adapters_only_for_its_head_start)
{
    open_with_adapters(false, 3);
    flood("a", 1, 4, -1);
    const Job *others[] = {submit("b", 1, 4, 0), submit("", 1, 4, 0)};

    while (others[0]->last_count == 0) {
        ck_assert(run_batch() && now < 10);
    }
    ck_assert(now > 5 && others[1]->last_count == 1);
    finish_all();
}
END_TEST

START_TEST(adapters_take_turns_when_there_are_more_than_rows)
{
    open_with_adapters(false, 2);
    flood("a", 1, 2, 0);
    flood("b", 1, 2, 0);

    const Job *late = submit("", 1, 1, 0);
    for (size_t batch = 0; batch < 3; batch++) {
        run_batch();
    }
    ck_assert(late->is_finished);
    finish_all();
}
END_TEST

START_TEST(prompt_tokens_are_divided_equally_and_none_is_left_over)
{
    open_with_adapters(false, ROWS);
    const Job *first = submit("a", 20, 20, 0);
    const Job *second = submit("a", 8, 8, 0);
    const Job *other = submit("b", 4, 4, 0);

    run_batch();
    ck_assert(first->last_count == 3 && second->last_count == 0 && other->last_count == 3);
    run_batch();
    ck_assert(first->last_count == 5 && second->last_count == 0 && other->last_count == 1);

    const Job *urgent = submit("b", 8, 8, -100);
    run_batch();
    ck_assert(first->last_count == 0 && urgent->last_count == BUDGET);
    finish_all();
}
END_TEST

START_TEST(a_flood_that_fills_the_pool_gives_pages_up)
{
    open_with_adapters(false, ROWS);
    flood("a", 5, 16, 0);
    while (batcher.queue.running_count < 4) {
        run_batch();
    }

    size_t preemptions = batcher.preemptions;
    const Job *other = submit("b", 20, 20, 0);
    run_batch();
    ck_assert(other->last_count > 0 && batcher.preemptions > preemptions);
    finish_all();
}
END_TEST

static size_t streams_of(const char *adapter)
{
    return version_of(adapter)->share.count;
}

/* Two of the long prompts never fit the pool together, and a short one fits beside either. */
START_TEST(a_backlog_of_long_prompts_keeps_no_other_adapter_from_pages)
{
    open_with_adapters(false, ROWS);
    flood("a", 26, 28, 0);
    run_batch();
    const Job *long_one = submit("b", 26, 28, 0);
    run_batch();
    const Job *short_one = submit("", 2, 3, 0);

    while (!short_one->is_finished) {
        ck_assert(run_batch() && streams_of("a") == 30);
    }
    while (!long_one->is_finished) {
        ck_assert(run_batch() && streams_of("a") >= 29);
    }
    ck_assert_uint_eq(batcher.preemptions, 0);
    finish_all();
}
END_TEST

/* Two streams of "a" nearly fill the pool, and both are visited before the second of "b". */
START_TEST(short_streams_get_their_part_of_the_pool_beside_long_ones)
{
    pool_pages = 24;
    open_with_adapters(false, ROWS);
    flood("a", 41, 44, 0);
    while (batcher.queue.running_count < 2) {
        run_batch();
    }

    flood("b", 1, 4, 0);
    run_batch();
    run_batch();
    ck_assert(rows_of("a") == 1 && rows_of("b") == ROWS - 1);
    ck_assert_uint_eq(batcher.preemptions, 1);
    finish_all();
}
END_TEST

/* Those that take the rows are of one adapter, or of as many adapters as there are rows. */
START_TEST(running_answers_take_turns_for_the_rows_that_are_left_to_them)
{
    const Job *running[4];
    size_t missed[COUNT_OF(running)] = {0};

    pool_pages = 100;
    open_with_adapters(false, COUNT_OF(running));
    for (size_t index = 0; index < COUNT_OF(running); index++) {
        running[index] = submit("a", 1, 20, 0);
    }
    run_batch();
    for (size_t index = 0; index < COUNT_OF(running); index++) {
        EXPECT_OK(bind_adapter((Binding){name_of(index)}, 3 + index, 1));
        submit(name_of(_i == 0 ? 0 : index), 1, 20, 0);
    }

    while (streams_of("a") > 0) {
        ck_assert(run_batch());
        for (size_t index = 0; index < COUNT_OF(running); index++) {
            bool has_run = running[index]->is_finished || running[index]->last_count > 0;

            missed[index] = has_run ? 0 : missed[index] + 1;
            ck_assert_uint_le(missed[index], _i == 0 ? 1 : COUNT_OF(running));
        }
    }
    finish_all();
}
END_TEST

START_TEST(a_full_queue_still_takes_other_adapters_up_to_twice_its_limit)
{
    const size_t limit = 30;

    open_with_adapters(false, ROWS);
    flood("a", 1, 1, 0);
    ck_assert(!queue_has_room(&batcher.queue, version_of("a"), 1, limit));
    ck_assert(queue_has_room(&batcher.queue, version_of("b"), limit / 2, limit));
    ck_assert(!queue_has_room(&batcher.queue, version_of("b"), limit / 2 + 1, limit));

    for (size_t number = 0; number < limit; number++) {
        EXPECT_OK(bind_adapter((Binding){name_of(number)}, 3 + number, 1));
        while (queue_has_room(&batcher.queue, version_of(name_of(number)), 1, limit)) {
            submit(name_of(number), 1, 1, 0);
        }
        ck_assert(number > 4 || streams_of(name_of(number)) > 0);
    }
    ck_assert_uint_le(batcher.queue.count, 2 * limit);
    finish_all();
}
END_TEST

static Job *submit_same_prompt(const char *adapter, size_t activation)
{
    Job *job = submit(adapter, 21, 21, 0);

    memset(job->prompt, 0, sizeof job->prompt);
    job->stream.sequence.scope.activation = activation;
    return job;
}

/* The choices of one request; and activated adapters, which share only the first four pages. */
START_TEST(prompts_that_want_the_same_pages_compute_them_once)
{
    open_with_adapters(true, ROWS);
    const Job *first = submit_same_prompt("a", _i == 0 ? 0 : 17);
    const Job *second = submit_same_prompt(_i == 0 ? "a" : "b", _i == 0 ? 0 : 18);
    const Job *third = submit_same_prompt(_i == 0 ? "a" : "", 0);

    finish_all();
    ck_assert_uint_eq(first->stream.cached_tokens, 0);
    ck_assert_uint_eq(second->stream.cached_tokens, _i == 0 ? 20 : 16);
    ck_assert_uint_eq(third->stream.cached_tokens, _i == 0 ? 20 : 16);
}
END_TEST

/* The choices have five pages in common and one each, and the other prompt lacks six. */
START_TEST(choices_are_not_preempted_for_pages_that_they_only_share)
{
    open_with_adapters(true, ROWS);
    for (size_t choice = 0; choice < 3; choice++) {
        Job *job = submit_same_prompt("a", 0);

        job->final_length += 3;
        job->outputs_left += 3;
    }
    while (batcher.queue.running_count < 3) {
        run_batch();
    }

    submit("b", 36, 36, 0);
    run_batch();
    ck_assert(rows_of("a") == 3 && batcher.preemptions == 0);
    finish_all();
}
END_TEST

static size_t cached_tokens_of(uint8_t user, size_t shared_tokens)
{
    Job *job = submit_same_prompt("a", 0);

    job->stream.sequence.scope = (Scope){.user = {{user}}, .shared_tokens = shared_tokens};
    while (run_batch()) {
    }
    return job->stream.cached_tokens;
}

/* User 0 is none. Whatever a caller claims to be shared, it finds no other's private page. */
START_TEST(users_share_only_the_pages_within_their_shared_tokens)
{
    static const struct {
        uint8_t user;
        size_t shared_tokens;
        size_t cached_tokens;
    } guesses[] = {{1, 10, 20}, {2, 10, 8}, {2, 21, 8}, {0, 10, 8}, {0, 0, 8}, {2, 3, 0}};

    open_with_adapters(true, ROWS);
    ck_assert_uint_eq(cached_tokens_of(1, 10), 0);
    ck_assert_uint_eq(cached_tokens_of(guesses[_i].user, guesses[_i].shared_tokens),
                      guesses[_i].cached_tokens);
    finish_all();
}
END_TEST

START_TEST(a_prompt_goes_on_alone_when_the_one_that_it_waits_for_is_cancelled)
{
    open_with_adapters(true, ROWS);
    Job *first = submit_same_prompt("a", 17);
    const Job *second = submit_same_prompt("b", 17);

    run_batch();
    ck_assert(first->last_count == BUDGET && second->last_count == 0);
    cancel(first);
    run_batch();
    ck_assert(second->last_count == BUDGET && second->stream.cached_tokens == TOKENS_PER_PAGE);
    finish_all();
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, the_iterator_visits_adapters_round_robin);
    tcase_add_loop_test(tests, one_adapter_has_every_row_until_another_wants_some, 0, 2);
    tcase_add_test(tests, a_less_urgent_adapter_gets_no_share_and_blocks_no_other);
    tcase_add_test(tests, an_urgent_backlog_holds_up_other_adapters_only_for_its_head_start);
    tcase_add_test(tests, adapters_take_turns_when_there_are_more_than_rows);
    tcase_add_test(tests, prompt_tokens_are_divided_equally_and_none_is_left_over);
    tcase_add_test(tests, a_flood_that_fills_the_pool_gives_pages_up);
    tcase_add_test(tests, a_backlog_of_long_prompts_keeps_no_other_adapter_from_pages);
    tcase_add_test(tests, short_streams_get_their_part_of_the_pool_beside_long_ones);
    tcase_add_loop_test(tests, running_answers_take_turns_for_the_rows_that_are_left_to_them, 0, 2);
    tcase_add_test(tests, a_full_queue_still_takes_other_adapters_up_to_twice_its_limit);
    tcase_add_loop_test(tests, prompts_that_want_the_same_pages_compute_them_once, 0, 2);
    tcase_add_test(tests, choices_are_not_preempted_for_pages_that_they_only_share);
    tcase_add_loop_test(tests, users_share_only_the_pages_within_their_shared_tokens, 0, 6);
    tcase_add_test(tests, a_prompt_goes_on_alone_when_the_one_that_it_waits_for_is_cancelled);
}
