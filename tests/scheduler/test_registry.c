/* Adapters' names, lives and memory. */
#include "tests/scheduler/resources.h"

static Status hold(Sequence *sequence, const char *name)
{
    sequence_set_adapter(&resources, sequence, version_of(name));
    return sequence_hold_adapter(&resources, sequence, 0);
}

static bool is_resident(const char *name)
{
    return version_of(name)->residence == ADAPTER_RESIDENT;
}

START_TEST(a_version_lives_while_it_has_a_name_or_a_sequence)
{
    AdapterRegistry *registry = &resources.adapters;
    AdapterVersion *version = NULL;
    AdapterVersion *bound = NULL;
    Sequence sequence = {0};

    open_resources(false, SIZE_MAX);
    EXPECT_OK(bind_adapter((Binding){"a"}, 1, 1));
    EXPECT_OK(bind_adapter((Binding){"twin"}, 1, 1));
    EXPECT_FAILURE(bind_adapter((Binding){"a"}, 2, 1), STATUS_ALREADY_EXISTS, "replace");

    AdapterContent colliding = make_content(1, 1);
    colliding.digest.bytes[9]++;
    EXPECT_FAILURE(adapter_registry_bind(registry, &(Binding){"b"}, &colliding, &bound),
                   STATUS_ALREADY_EXISTS, "handle 1");
    ck_assert_uint_eq(live_bytes, 1);

    EXPECT_OK(adapter_registry_unbind(registry, "twin"));
    EXPECT_OK(hold(&sequence, "a"));
    EXPECT_OK(bind_adapter((Binding){"a", .replace = true}, 2, 1));
    EXPECT_FAILURE(adapter_registry_find_handle(registry, 1, &version), STATUS_NOT_FOUND, "");
    ck_assert_uint_eq(live_bytes, 2);

    sequence_clear(&resources, &sequence);
    ck_assert_uint_eq(live_bytes, 1);
    close_resources();
}
END_TEST

START_TEST(the_stalest_goes_first_and_never_a_held_or_pinned_one)
{
    Sequence first = {0};
    Sequence second = {0};

    open_resources(false, 30);
    EXPECT_OK(bind_adapter((Binding){"pinned", .pin = true}, 1, 10));
    EXPECT_OK(bind_adapter((Binding){"a"}, 2, 10));
    EXPECT_OK(bind_adapter((Binding){"b"}, 3, 10));
    EXPECT_OK(hold(&first, "a"));
    sequence_clear(&resources, &first);

    EXPECT_OK(bind_adapter((Binding){"c"}, 4, 10));
    ck_assert(is_resident("pinned") && is_resident("a") && !is_resident("b") && is_resident("c"));

    EXPECT_OK(hold(&first, "a"));
    EXPECT_OK(hold(&second, "b"));
    ck_assert(!is_resident("b") && !is_resident("c") && finish_a_read(success()) &&
              is_resident("b"));

    /* With no room now, only what can come back later is taken. */
    EXPECT_OK(bind_adapter((Binding){"d"}, 5, 20));
    EXPECT_FAILURE(bind_adapter((Binding){"e"}, 6, 21), STATUS_RESOURCE_EXHAUSTED, "pinned");
    EXPECT_FAILURE(bind_adapter((Binding){"e", .pin = true}, 6, 1), STATUS_RESOURCE_EXHAUSTED,
                   "full");
    EXPECT_OK(bind_adapter((Binding){"pinned", true, true}, 7, 10));
    EXPECT_FAILURE(hold(&second, "d"), STATUS_RESOURCE_EXHAUSTED, "full");
    ck_assert_uint_eq(live_bytes, 30);

    sequence_clear(&resources, &first);
    sequence_clear(&resources, &second);
    close_resources();
}
END_TEST

START_TEST(any_order_of_loads_and_holds_keeps_the_budget)
{
    static const char *const names[] = {"a", "b", "c", "d", "e", "f"};
    const Residency *memory = &resources.adapters.memory;
    Sequence sequences[3] = {0};

    test_seed((uint64_t)_i);
    open_resources(false, 12);
    for (size_t round = 0; round < 3000; round++) {
        const char *name = names[random_below(COUNT_OF(names))];
        Sequence *sequence = &sequences[random_below(COUNT_OF(sequences))];
        uint64_t handle = 1 + random_below(8);
        AdapterVersion *version = NULL;

        switch (random_below(6)) {
        case 0:
            bind_adapter((Binding){name, true, random_below(6) == 0}, handle, handle);
            break;
        case 1:
            if (random_below(3) == 0) {
                adapter_registry_unbind(&resources.adapters, name);
            }
            break;
        case 2:
            finish_a_read(random_below(4) > 0 ? success() : failure(STATUS_NOT_FOUND, "gone"));
            break;
        case 3:
            sequence_clear(&resources, sequence);
            break;
        default:
            if (!failed(adapter_registry_find_name(&resources.adapters, name, &version))) {
                hold(sequence, name);
            }
        }

        ck_assert(live_bytes <= memory->used && memory->used <= memory->budget);
        for (const AdapterName *next = TAILQ_FIRST(&resources.adapters.names); next != NULL;
             next = TAILQ_NEXT(next, link)) {
            ck_assert(!next->is_pinned || next->version->content.weights != NULL);
        }
    }

    ck_assert_uint_gt(memory->evictions, 10);
    for (size_t index = 0; index < COUNT_OF(sequences); index++) {
        sequence_clear(&resources, &sequences[index]);
    }
    close_resources();
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_version_lives_while_it_has_a_name_or_a_sequence);
    tcase_add_test(tests, the_stalest_goes_first_and_never_a_held_or_pinned_one);
    tcase_add_loop_test(tests, any_order_of_loads_and_holds_keeps_the_budget, 0, 5);
}
