/* The usage table's limits, with a clock of the test's own. */
#include <stdio.h>

#include "tests/harness/suite.h"
#include "worker/serving/usage.h"

static UsageTable *usage_table;

static void set_up(void)
{
    EXPECT_OK(usage_create(&(UsageOptions){.most_adapters = 2}, &usage_table));
}

static void tear_down(void)
{
    usage_destroy(usage_table);
}

/* Each account's name and refusals. */
static void expect_accounts(const char *expected)
{
    Buffer adapters = {0};
    Buffer routes = {0};
    char text[256] = "";

    EXPECT_OK(usage_copy(usage_table, &adapters, &routes));
    for (size_t index = 0; index < adapters.size / sizeof(AdapterAccount); index++) {
        const AdapterAccount *account = (const AdapterAccount *)adapters.data + index;
        size_t used = strlen(text);

        snprintf(text + used, sizeof text - used, "%.20s=%zu ", account->name, account->refusals);
    }
    ck_assert_str_eq(text, expected);
    buffer_free(&adapters);
    buffer_free(&routes);
}

START_TEST(only_an_idle_adapter_gives_its_label_up)
{
    usage_count_refusal(usage_table, "a", 1);
    usage_count_refusal(usage_table, OTHER_ADAPTERS, 1);
    usage_count_refusal(usage_table, "b", 2);
    usage_count_refusal(usage_table, "c", 900);
    expect_accounts("a=1 b=1 (other)=2 ");

    usage_count_refusal(usage_table, "a", 1000);
    usage_count_refusal(usage_table, "c", 1000);
    usage_count_refusal(usage_table, "b", 1000);
    expect_accounts("a=2 c=1 (other)=3 ");
    ck_assert_uint_eq(usage_total(usage_table).refusals, 7);
}
END_TEST

START_TEST(a_flood_of_failures_is_cut_short_and_counted)
{
    size_t skipped = 0;

    for (size_t count = 0; count < 130; count++) {
        ck_assert(usage_allows_line(usage_table, 50, &skipped) == (count < 100));
    }
    ck_assert(usage_allows_line(usage_table, 60, &skipped) && skipped == 30);
    ck_assert(usage_allows_line(usage_table, 60, &skipped) && skipped == 0);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, only_an_idle_adapter_gives_its_label_up);
    tcase_add_test(tests, a_flood_of_failures_is_cut_short_and_counted);
}
