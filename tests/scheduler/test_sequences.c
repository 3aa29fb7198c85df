/* Sequences, their pages and their owners. */
#include <stdio.h>

#include "scheduler/invariants.h"
#include "scheduler/owners.h"
#include "tests/scheduler/resources.h"

enum {
    SEQUENCES = 4,
    LONGEST = 20,
};

/* Stands in for keys and values: a number that depends on the scope, the prefix and its weights. */
static uint64_t slots[PAGES][TOKENS_PER_PAGE];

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

static uint64_t *slot_at(const Sequence *sequence, size_t position)
{
    return &slots[sequence->pages.items[position / TOKENS_PER_PAGE]][position % TOKENS_PER_PAGE];
}

static void check_all(const Sequence *sequences)
{
    uint32_t users[PAGES] = {0};
    size_t unused = 0;

    for (const Sequence *sequence = sequences; sequence < sequences + SEQUENCES; sequence++) {
        for (size_t position = 0; position < sequence->length; position++) {
            expect_close(*slot_at(sequence, position) == value_at(sequence, position), 1, 0);
        }
        for (size_t index = 0; index < sequence->pages.count; index++) {
            users[sequence->pages.items[index]]++;
        }
    }
    for (size_t page = 0; page < PAGES; page++) {
        expect_close(resources.pages.users[page], users[page], 0);
        unused += users[page] == 0;
    }
    ck_assert_uint_eq(page_pool_available(&resources.pages), unused);
}

START_TEST(shared_pages_are_right_and_never_overwritten)
{
    static const char *const names[] = {"", "a"};
    Sequence sequences[SEQUENCES] = {0};
    size_t hits = 0;
    size_t copies = 0;
    size_t refusals = 0;

    test_seed((uint64_t)_i);
    open_resources(true, SIZE_MAX);
    EXPECT_OK(bind_adapter((Binding){"a"}, 1, 1));

    for (size_t round = 0; round < 3000; round++) {
        Sequence *sequence = &sequences[random_below(SEQUENCES)];
        size_t position = smaller(random_below(sequence->length + 1), LONGEST - 1);
        AdapterVersion *adapter =
            position > 0 ? sequence->adapter : version_of(names[random_below(2)]);
        uint32_t tokens[LONGEST];
        Extension extension = {adapter, position, tokens, 1 + random_below(LONGEST - position)};
        Placement placement;

        extension.scope = position > 0 ? sequence->scope : random_scope();
        extension.output_count = random_below(random_below(4) == 0 ? extension.count + 1 : 2);
        for (size_t index = 0; index < extension.count; index++) {
            tokens[index] = random_below(12) == 0;
        }
        if (failed(sequence_extend(&resources, sequence, &extension, &placement))) {
            refusals += placement.lacking_pages > 0;
            check_all(sequences);
            continue;
        }

        sequence_set_adapter(&resources, sequence, adapter);
        if (placement.must_copy) {
            memcpy(slots[placement.copy], slots[placement.source], sizeof slots[0]);
        }
        copies += placement.must_copy;
        hits += sequence->length > position;

        ck_assert_uint_le(sequence->length + extension.output_count, position + extension.count);
        for (size_t next = sequence->length; next < tokens_count(&sequence->tokens); next++) {
            *slot_at(sequence, next) = value_at(sequence, next);
        }
        sequence_advance(&resources, sequence, tokens_count(&sequence->tokens) - sequence->length);
        check_all(sequences);
    }

    ck_assert(hits > 50 && copies > 50 && refusals > 50);
    for (size_t index = 0; index < SEQUENCES; index++) {
        sequence_clear(&resources, &sequences[index]);
    }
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
    tcase_add_loop_test(tests, shared_pages_are_right_and_never_overwritten, 0, 5);
    tcase_add_test(tests, a_lease_keeps_what_a_cleared_sequence_held);
    tcase_add_test(tests, kept_tokens_are_bounded_and_silent_owners_lose_theirs_first);
    tcase_add_test(tests, only_stale_sequences_and_idle_owners_are_forgotten);
}
