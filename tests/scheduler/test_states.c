/* Recurrent states and their checkpoints, with a hash of the tokens standing in for a state. */
#include "scheduler/invariants.h"
#include "tests/scheduler/resources.h"

enum {
    SEQUENCES = 4,
    LONGEST = 40,
    STATE_PAGES = 2,
    WAITING = 4,
    MOST_PAGES = 200,
};

static uint64_t memory[MOST_PAGES][WAITING];
static size_t computed_tokens;

static uint64_t next_state(uint64_t state, uint64_t token)
{
    return state * 31 + token + 1;
}

static void save(const RowStates *row, size_t steps, uint64_t state)
{
    for (size_t index = 0; index < row->save_count; index++) {
        for (size_t page = 0; row->saves[index].after == steps && page < STATE_PAGES; page++) {
            ck_assert_uint_eq(resources.pages.users[row->saves[index].pages[page]], 1);
            memory[row->saves[index].pages[page]][0] = state + page;
        }
    }
}

/* Does what a back end does, with wrong guesses after the `count` tokens, and checks each state. */
static void run_row(Sequence *sequence, size_t count, size_t guesses)
{
    ck_assert(sequence_can_compute(&resources.pages, sequence, count));
    RowStates row = sequence_begin_row(&resources, sequence, count + guesses, guesses);
    uint64_t state = row.source != NULL ? memory[row.source[0]][0] : 0;
    uint64_t expected = 0;

    ck_assert(row.source == NULL || memory[row.source[1]][0] == state + 1);
    save(&row, 0, state);
    for (size_t step = 0; step < row.confirmed; step++) {
        state = next_state(state, memory[row.inputs[0]][step]);
        save(&row, step + 1, state);
    }
    for (size_t position = 0; position < sequence->length; position++) {
        expected = next_state(expected, tokens_at(&sequence->tokens, position));
    }
    ck_assert(state == expected);

    for (size_t index = 0; index < count + guesses; index++) {
        uint64_t token =
            index < count ? tokens_at(&sequence->tokens, sequence->length + index) : 77;

        if (row.stores_inputs) {
            memory[row.inputs[0]][index] = token;
        }
        state = next_state(state, token);
        save(&row, row.confirmed + index + 1, state);
    }
    computed_tokens += count;
}

static bool extend(Sequence *sequence, Extension extension)
{
    Placement placement;

    extension.scope = sequence->scope;
    return !failed(sequence_extend(&resources, sequence, &extension, &placement));
}

/* Computes the sequence's own tokens up to `end` in random chunks, as a stream or a replay does. */
static bool catch_up(Sequence *sequence, size_t end, size_t output_count)
{
    sequence_go_back(&resources, sequence, end);
    while (sequence->length < end) {
        if (!extend(sequence, (Extension){NULL, sequence->length, NULL, end - sequence->length,
                                          output_count})) {
            return false;
        }

        size_t count = smaller(end - sequence->length, 1 + random_below(12));
        if (count > 0) {
            run_row(sequence, count, 0);
            sequence_advance(&resources, sequence, count);
        }
    }
    return true;
}

/* Runs a row of a step, which may fail on the device. Returns false if the pool is full. */
static bool step(Sequence *sequence, Extension row, bool fails)
{
    size_t end = row.position + row.count;

    if ((!sequence_can_resume(&resources.pages, sequence, row.position) &&
         !catch_up(sequence, row.position, 0)) ||
        !extend(sequence, row)) {
        return false;
    }

    size_t count = end - sequence->length;
    if (count > 0) {
        run_row(sequence, count, 0);
    }
    if (count > 0 && fails) {
        end = row.position;
    } else {
        sequence_advance(&resources, sequence, count);
    }
    sequence->tokens.own.count = end;
    sequence_truncate(&resources, sequence, end);
    return true;
}

static void open_pool(bool has_cache, size_t pages)
{
    cache_shape = (CacheShape){TOKENS_PER_PAGE, .state_pages = STATE_PAGES, .input_pages = 1,
                               .waiting_tokens = WAITING};
    pool_pages = pages;
    open_resources(has_cache, SIZE_MAX);
}

static void check_all(const Sequence *sequences)
{
    size_t held_pages = 0;

    for (size_t index = 0; index < SEQUENCES; index++) {
        ck_assert(sequence_is_sound(&resources, &sequences[index], &held_pages));
    }
    ck_assert(resources_are_sound(&resources, held_pages));
}

START_TEST(every_row_starts_from_the_state_of_its_prefix)
{
    Sequence sequences[SEQUENCES] = {0};
    size_t refusals = 0;

    test_seed((uint64_t)_i);
    open_pool(_i % 4 > 0, 30 + 6 * (size_t)_i);

    for (size_t round = 0; round < 2000; round++) {
        Sequence *sequence = &sequences[random_below(SEQUENCES)];
        size_t length = tokens_count(&sequence->tokens);
        size_t position = smaller(random_below(3) ? length : random_below(length + 1), LONGEST - 1);
        uint32_t tokens[LONGEST];
        size_t most = random_below(2) ? smaller(WAITING, LONGEST - position) : LONGEST - position;
        Extension row = {NULL, position, tokens, 1 + random_below(most), random_below(2)};

        for (size_t index = 0; index < row.count; index++) {
            tokens[index] = random_below(25) == 0;
        }
        if (random_below(30) == 0) {
            sequence_truncate(&resources, sequence, 0);
        }
        refusals += !step(sequence, row, random_below(30) == 0);
        check_all(sequences);
    }

    ck_assert(_i > 2 || refusals > 0);
    for (size_t index = 0; index < SEQUENCES; index++) {
        sequence_clear(&resources, &sequences[index]);
    }
    close_resources();
}
END_TEST

static size_t cost_of_step(Sequence *sequence, size_t position, size_t count)
{
    static const uint32_t tokens[LONGEST];
    size_t before = computed_tokens;

    ck_assert(step(sequence, (Extension){NULL, position, tokens, count, count}, false));
    return computed_tokens - before - count;
}

START_TEST(a_retry_and_a_dropped_draft_cost_nothing_without_the_cache)
{
    Sequence sequence = {0};

    open_pool(false, 30);
    for (size_t position = 0; position < 20; position += 10) {
        ck_assert_uint_eq(cost_of_step(&sequence, position, 10), 0);
        ck_assert_uint_eq(cost_of_step(&sequence, position, 10), 0);
    }
    for (size_t position = 20, accepted = 0; accepted <= WAITING; position += accepted++) {
        ck_assert_uint_eq(cost_of_step(&sequence, position, WAITING), 0);
    }
    ck_assert_uint_eq(cost_of_step(&sequence, 15, 1), 15);
    sequence_clear(&resources, &sequence);
    close_resources();
}
END_TEST

/* Answers a prompt with the tokens that follow it in `text`. Returns the prompt's computed tokens.
 */
static size_t answer(const uint32_t *text, size_t system, size_t prompt, size_t end)
{
    Sequence sequence = {.tokens = {text, prompt}, .scope.shared_tokens = system};
    size_t before = computed_tokens;

    ck_assert(catch_up(&sequence, prompt, 1));
    size_t cost = computed_tokens - before;

    while (sequence.length < end) {
        EXPECT_OK(id_list_push(&sequence.tokens.own, text[sequence.length]));
        ck_assert(sequence_reserve(&resources, &sequence, sequence.length + WAITING, 0));
        run_row(&sequence, 1, random_below(WAITING));
        sequence_advance(&resources, &sequence, 1);
    }
    sequence_clear(&resources, &sequence);
    return cost;
}

START_TEST(a_next_turn_computes_at_most_two_pages_that_are_not_new)
{
    uint32_t text[4 * LONGEST] = {0};

    test_seed((uint64_t)_i);
    size_t system = 10 + random_below(20);
    size_t prompt = system + 10 + random_below(30);
    size_t end = prompt + random_below(40);
    size_t slack = 2 * (size_t)TOKENS_PER_PAGE;

    open_pool(true, MOST_PAGES);
    ck_assert_uint_eq(answer(text, system, prompt, end), prompt);
    ck_assert_uint_le(resources.pages.cache.checkpoint_count, 3);

    /* The turn keeps the answer, or renders its opening anew, or belongs to another agent. */
    size_t places[] = {end, prompt - random_below(TOKENS_PER_PAGE), system};
    for (size_t index = 0; index < COUNT_OF(places); index++) {
        text[places[index]] = 1;
        ck_assert_uint_le(answer(text, system, places[index] + 9, 0), 9 + slack);
    }
    close_resources();
}
END_TEST

START_TEST(a_shared_prefix_of_plain_tokens_gets_a_checkpoint_on_its_second_use)
{
    uint32_t text[LONGEST] = {0};

    open_pool(true, MOST_PAGES);
    for (text[20] = 1; text[20] <= 3; text[20]++) {
        ck_assert_uint_eq(answer(text, 0, LONGEST, 0), text[20] < 3 ? LONGEST : LONGEST - 20);
    }
    close_resources();
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, every_row_starts_from_the_state_of_its_prefix, 0, 12);
    tcase_add_test(tests, a_retry_and_a_dropped_draft_cost_nothing_without_the_cache);
    tcase_add_loop_test(tests, a_next_turn_computes_at_most_two_pages_that_are_not_new, 0, 30);
    tcase_add_test(tests, a_shared_prefix_of_plain_tokens_gets_a_checkpoint_on_its_second_use);
}
