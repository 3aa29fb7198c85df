/* The ledger's limits, with a clock of the test's own. */
#include <stdio.h>

#include "tests/harness/suite.h"
#include "worker/serving/usage.h"

static Ledger *ledger;

static void set_up(void)
{
    EXPECT_OK(ledger_create(&(LedgerOptions){.most_adapters = 2}, &ledger));
}

static void tear_down(void)
{
    ledger_destroy(ledger);
}

/* Each account's name and refusals. */
static void expect_accounts(const char *expected)
{
    Buffer adapters = {0};
    Buffer routes = {0};
    char text[256] = "";

    EXPECT_OK(ledger_copy(ledger, &adapters, &routes));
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
    ledger_count_refusal(ledger, "a", 1);
    ledger_count_refusal(ledger, OTHER_ADAPTERS, 1);
    ledger_count_refusal(ledger, "b", 2);
    ledger_count_refusal(ledger, "c", 900);
    expect_accounts("a=1 b=1 (other)=2 ");

    ledger_count_refusal(ledger, "a", 1000);
    ledger_count_refusal(ledger, "c", 1000);
    ledger_count_refusal(ledger, "b", 1000);
    expect_accounts("a=2 c=1 (other)=3 ");
    ck_assert_uint_eq(ledger_total(ledger).refusals, 7);
}
END_TEST

START_TEST(a_flood_of_failures_is_cut_short_and_counted)
{
    size_t skipped = 0;

    for (size_t count = 0; count < 130; count++) {
        ck_assert(ledger_allows_line(ledger, 50, &skipped) == (count < 100));
    }
    ck_assert(ledger_allows_line(ledger, 60, &skipped) && skipped == 30);
    ck_assert(ledger_allows_line(ledger, 60, &skipped) && skipped == 0);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, only_an_idle_adapter_gives_its_label_up);
    tcase_add_test(tests, a_flood_of_failures_is_cut_short_and_counted);
}
