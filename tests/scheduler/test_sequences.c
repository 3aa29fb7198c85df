/* Sequences, their pages and their owners. */
#include <stdio.h>

#include "scheduler/invariants.h"
#include "scheduler/owners.h"
#include "tests/scheduler/resources.h"

enum {
    SEQUENCES = 4,
    LONGEST = 20,
    MOST_TABLES = 3,
};

/* Stands in for keys and values: a number that depends on the scope, the prefix and its weights. */
static uint64_t slots[MOST_TABLES * PAGES][TOKENS_PER_PAGE];

static uint64_t value_at(const Sequence *sequence, size_t position)
{
    const Scope *scope = &sequence->scope;
    bool is_private = position / TOKENS_PER_PAGE >= scope->shared_tokens / TOKENS_PER_PAGE;
    uint64_t value = scope->salt.bytes[0] + (is_private ? 2U * scope->user.bytes[0] : 0);

    for (size_t index = 0; index <= position; index++) {
        uint64_t weights = index >= scope->activation ? handle_of(sequence->adapter) : 0;

        value = value * 31 + tokens_at(&sequence->tokens, index) + 2 * weights + 1;
    }
    return value;
}

static Scope random_scope(void)
{
    return (Scope){random_below(2) * random_below(LONGEST + 1),
                   {{random_below(4) == 0}},
                   .user = {{(uint8_t)random_below(3)}},
                   .shared_tokens = random_below(LONGEST)};
}

static uint64_t *slot_at(const Sequence *sequence, size_t table, size_t position)
{
    size_t index = position / TOKENS_PER_PAGE;
    uint32_t page = table == 0
                        ? sequence->pages.items[index]
                        : window_pages_at(&resources.pages, &sequence->window, index)[table - 1];

    return &slots[page][position % TOKENS_PER_PAGE];
}

static void check_values(const Sequence *sequence)
{
    size_t window = window_first(&resources.pages, &sequence->window) * TOKENS_PER_PAGE;

    for (size_t table = 0; table <= cache_shape.sliding_tables; table++) {
        for (size_t position = table > 0 ? window : 0; position < sequence->length; position++) {
            expect_close(
                *slot_at(sequence, table, position) == value_at(sequence, position) + table, 1, 0);
        }
    }
}

static void check_all(const Sequence *sequences)
{
    uint32_t users[MOST_TABLES * PAGES] = {0};
    size_t unused = 0;

    for (const Sequence *sequence = sequences; sequence < sequences + SEQUENCES; sequence++) {
        const Window *window = &sequence->window;

        check_values(sequence);
        for (size_t index = 0; index < sequence->pages.count; index++) {
            users[sequence->pages.items[index]]++;
        }
        for (size_t index = window->released; index < window->pages.count; index++) {
            users[window->pages.items[index]]++;
        }
    }
    for (size_t page = 0; page < pool_pages; page++) {
        expect_close(resources.pages.users[page], users[page], 0);
        unused += users[page] == 0;
    }
    ck_assert_uint_eq(page_pool_available(&resources.pages), unused);
}

typedef struct {
    size_t hits;
    size_t copies;
    size_t refusals;
    size_t recalls; /* The rewinds past a window that the cache served. */
    size_t replays;
} Counts;

/* Extends a sequence, and computes its tokens or one chunk of them. */
static bool compute(Sequence *sequence, const Extension *extension, Counts *counts)
{
    Placement placement;

    if (failed(sequence_extend(&resources, sequence, extension, &placement))) {
        counts->refusals += placement.lacking_pages > 0;
        return false;
    }
    sequence_set_adapter(&resources, sequence, (AdapterVersion *)extension->adapter);
    for (size_t index = 0; index < placement.copy_count; index++) {
        memcpy(slots[placement.copies[index].target], slots[placement.copies[index].source],
               sizeof slots[0]);
    }
    counts->copies += placement.copy_count;
    counts->hits += sequence->length > extension->position;

    size_t end = extension->position + extension->count;
    ck_assert_uint_le(sequence->length + extension->output_count, end);
    end = extension->chunk > 0 ? smaller(end, sequence->length + extension->chunk) : end;
    ck_assert(sequence_can_compute(&resources.pages, sequence, end - sequence->length));

    for (size_t table = 0; table <= cache_shape.sliding_tables; table++) {
        for (size_t next = sequence->length; next < end; next++) {
            *slot_at(sequence, table, next) = value_at(sequence, next) + table;
        }
    }
    sequence_advance(&resources, sequence, end - sequence->length);
    return true;
}

static bool resume(Sequence *sequence, size_t position, Counts *counts)
{
    if (!sequence_can_resume(&resources.pages, sequence, position)) {
        sequence_go_back(&resources, sequence, position);
        *(sequence->length == position ? &counts->recalls : &counts->replays) += 1;
    }
    while (sequence->length < position) {
        Extension replay = {sequence->adapter, sequence->length,
                            .count = position - sequence->length, .scope = sequence->scope,
                            .chunk = 1 + random_below(6)};

        if (!compute(sequence, &replay, counts)) {
            return false;
        }
    }
    return true;
}

/* Odd seeds have sliding tables, whose window is anything from one token to three pages. */
START_TEST(shared_pages_are_right_and_never_overwritten)
{
    static const char *const names[] = {"", "a"};
    Sequence sequences[SEQUENCES] = {0};
    Counts counts = {0};

    test_seed((uint64_t)_i);
    cache_shape.sliding_tables = _i % 2 == 1 ? 1 + random_below(MOST_TABLES - 1) : 0;
    cache_shape.window = 1 + (size_t)_i / 2 % 9;
    pool_pages = PAGES + (PAGES - 2) * cache_shape.sliding_tables;
    open_resources(true, SIZE_MAX);
    EXPECT_OK(bind_adapter((Binding){"a"}, 1, 1));

    for (size_t round = 0; round < 3000; round++) {
        Sequence *sequence = &sequences[random_below(SEQUENCES)];
        size_t length = tokens_count(&sequence->tokens);
        size_t position = smaller(random_below(2) ? length : random_below(length + 1), LONGEST - 1);
        AdapterVersion *adapter =
            position > 0 ? sequence->adapter : version_of(names[random_below(2)]);
        uint32_t tokens[LONGEST];
        Extension extension = {adapter, position, tokens, 1 + random_below(LONGEST - position)};

        extension.scope = position > 0 ? sequence->scope : random_scope();
        extension.output_count = random_below(random_below(4) == 0 ? extension.count + 1 : 2);
        for (size_t index = 0; index < extension.count; index++) {
            tokens[index] = random_below(12) == 0;
        }
        if (resume(sequence, position, &counts)) {
            compute(sequence, &extension, &counts);
        }
        check_all(sequences);
    }

    ck_assert(counts.hits > 20 && counts.copies > 50 && counts.refusals > 50);
    ck_assert(_i % 2 == 0 ? counts.recalls + counts.replays == 0
                          : counts.recalls > 10 && counts.replays > 10);
    for (size_t index = 0; index < SEQUENCES; index++) {
        sequence_clear(&resources, &sequences[index]);
    }
    close_resources();
}
END_TEST

static size_t run_prompt(uint32_t token, size_t count)
{
    uint32_t tokens[8 * TOKENS_PER_PAGE];
    Sequence sequence = {0};
    Counts counts = {0};

    for (size_t index = 0; index < count; index++) {
        tokens[index] = token;
    }
    ck_assert(compute(&sequence, &(Extension){NULL, 0, tokens, count, 1, .chunk = 1}, &counts));
    size_t cached = sequence.length - 1;

    ck_assert(resume(&sequence, count, &counts));
    sequence_clear(&resources, &sequence);
    return cached;
}

/* The long prompt fills 24 of 28 pages. With one queue, it would evict two of the short one's six.
 */
START_TEST(passed_pages_do_not_evict_the_end_of_a_conversation)
{
    cache_shape = (CacheShape){TOKENS_PER_PAGE, .sliding_tables = 2, .window = 2};
    pool_pages = 28;
    open_resources(true, SIZE_MAX);

    ck_assert_uint_eq(run_prompt(1, 2 * (size_t)TOKENS_PER_PAGE), 0);
    ck_assert_uint_eq(run_prompt(2, 8 * (size_t)TOKENS_PER_PAGE), 0);
    ck_assert_uint_eq(run_prompt(1, 3 * (size_t)TOKENS_PER_PAGE), 2 * (size_t)TOKENS_PER_PAGE);
    close_resources();
}
END_TEST

START_TEST(a_lease_keeps_what_a_cleared_sequence_held)
{
    static const uint32_t tokens[2 * TOKENS_PER_PAGE];
    Sequence sequence = {0};
    Placement placement;
    Lease lease;

    open_resources(true, SIZE_MAX);
    EXPECT_OK(bind_adapter((Binding){"a"}, 1, 5));
    sequence_set_adapter(&resources, &sequence, version_of("a"));
    EXPECT_OK(sequence_hold_adapter(&resources, &sequence, 0));
    EXPECT_OK(sequence_extend(&resources, &sequence,
                              &(Extension){sequence.adapter, 0, tokens, COUNT_OF(tokens)},
                              &placement));

    lease_begin(&lease, &sequence);
    ck_assert_ptr_eq(lease_end(&resources, &lease), &sequence);

    lease_begin(&lease, &sequence);
    sequence_clear(&resources, &sequence);
    EXPECT_OK(adapter_registry_unbind(&resources.adapters, "a"));
    ck_assert(page_pool_available(&resources.pages) == PAGES - 2 && live_bytes == 5);

    ck_assert_ptr_null(lease_end(&resources, &lease));
    ck_assert(page_pool_available(&resources.pages) == PAGES && live_bytes == 0);
    close_resources();
}
END_TEST

START_TEST(only_stale_sequences_and_idle_owners_are_forgotten)
{
    static const uint32_t tokens[5];
    Owners owners;
    Owner *busy = NULL;
    Owner *other = NULL;
    OwnedSequence *owned = NULL;
    Placement placement;

    open_resources(false, SIZE_MAX);
    owners_init(&owners, &resources);
    EXPECT_OK(owners_get(&owners, "busy", &busy));
    for (uint64_t id = 0; id < 3; id++) {
        EXPECT_OK(owners_add(&owners, busy, id, &owned));
        EXPECT_OK(sequence_extend(&resources, &owned->sequence,
                                  &(Extension){.tokens = tokens, .count = 5}, &placement));
        owners_touch(&owners, owned, (double)id);
    }
    owners_touch(&owners, owner_find(busy, 0), 3);

    ck_assert_uint_eq(owners_expire(&owners, 1.5), 1);
    ck_assert(owner_find(busy, 0) != NULL && owner_find(busy, 1) == NULL);
    expect_close(owners_oldest_use(&owners), 2, 0);

    for (size_t number = 0; number < MAX_IDLE_OWNERS + 10; number++) {
        char name[32];
        snprintf(name, sizeof name, "%zu", number);
        EXPECT_OK(owners_get(&owners, name, &other));
    }
    ck_assert_uint_eq(owners.idle_count, MAX_IDLE_OWNERS);
    EXPECT_OK(owners_get(&owners, "busy", &other));
    ck_assert_ptr_nonnull(owner_find(other, 2));

    other->highest_step = 7;
    owners_forget(&owners, "busy");
    owners_forget(&owners, "unknown");
    ck_assert(owners.sequence_count == 0 && owners.idle_count == MAX_IDLE_OWNERS);
    EXPECT_OK(owners_get(&owners, "busy", &other));
    ck_assert_uint_eq(other->highest_step, 0);
    owners_clear(&owners);
    close_resources();
}
END_TEST

/* Each sequence stands for a long one whose pages are all shared. */
START_TEST(kept_tokens_are_bounded_and_silent_owners_lose_theirs_first)
{
    size_t length = SPARE_KEPT_TOKENS / 2 - SEQUENCE_COST;
    size_t held_pages = 0;
    OwnedSequence *owned = NULL;
    Owner *owner[2];
    Owners owners;

    open_resources(false, SIZE_MAX);
    owners_init(&owners, &resources);
    for (size_t number = 0; number < 2; number++) {
        EXPECT_OK(owners_get(&owners, number == 0 ? "live" : "silent", &owner[number]));
        EXPECT_OK(owners_make_room(&owners, length, 0));
        EXPECT_OK(owners_add(&owners, owner[number], 0, &owned));
        owned->sequence.tokens.prompt_count = length;
        owners_touch(&owners, owned, 0);
    }
    ck_assert(failed(owners_make_room(&owners, length, 1)) && owners.sequence_count == 2);

    owner[0]->last_heard = OWNER_SILENCE_SECONDS;
    EXPECT_OK(owners_make_room(&owners, length, OWNER_SILENCE_SECONDS));
    ck_assert(owner_find(owner[0], 0) != NULL && owner_find(owner[1], 0) == NULL);
    ck_assert(owners_are_sound(&owners, &held_pages));
    owners_clear(&owners);
    close_resources();
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, shared_pages_are_right_and_never_overwritten, 0, 18);
    tcase_add_test(tests, passed_pages_do_not_evict_the_end_of_a_conversation);
    tcase_add_test(tests, a_lease_keeps_what_a_cleared_sequence_held);
    tcase_add_test(tests, kept_tokens_are_bounded_and_silent_owners_lose_theirs_first);
    tcase_add_test(tests, only_stale_sequences_and_idle_owners_are_forgotten);
}
