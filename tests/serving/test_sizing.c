/* The budgets' defaults, for limits that a test cannot give a process, such as a cgroup's. */
#include "common/sizes.h"
#include "tests/harness/suite.h"
#include "worker/serving/sizing.h"

#define GIBIBYTE (1024 * MEBIBYTE)
#define LARGEST_UPLOAD ((256 + 17) * MEBIBYTE * 2) /* It is held twice. */

static size_t plan(SizingOptions options, MemoryRoom memory, size_t descriptors, Budgets *budgets)
{
    EXPECT_OK(sizing_limit_connections(&options, memory, descriptors, budgets));
    return sizing_share_memory(&options, memory, budgets);
}

START_TEST(a_large_machine_gets_the_ceilings)
{
    Budgets budgets = {0};
    size_t adapters = plan((SizingOptions){.has_http = true}, (MemoryRoom){64 * GIBIBYTE, SIZE_MAX},
                           1 << 20, &budgets);

    ck_assert_uint_eq(adapters, 32 * GIBIBYTE);
    ck_assert_uint_eq(budgets.request_bytes.limit, GIBIBYTE);
    ck_assert_uint_eq(budgets.http_connections.limit, 4096);
    ck_assert_uint_eq(budgets.grpc_connections.limit, 4096);
    ck_assert_uint_eq(budgets.grpc_calls.limit, 2048);
}
END_TEST

/* The sum is that of docs/operating.md. */
START_TEST(the_defaults_fit_any_limits)
{
    bool counts_stacks = _i & 1;
    SizingOptions options = {.has_http = _i & 2};

    for (size_t memory = 256 * MEBIBYTE; memory < 99 * GIBIBYTE; memory += memory / 7) {
        for (size_t descriptors = 256; descriptors < 99999; descriptors *= 2) {
            Budgets budgets = {0};
            MemoryRoom room = {counts_stacks ? 999 * GIBIBYTE : memory,
                               counts_stacks ? memory : SIZE_MAX};
            size_t adapters = plan(options, room, descriptors, &budgets);
            size_t http = budgets.http_connections.limit;
            size_t grpc = budgets.grpc_connections.limit;
            size_t kibibytes = http * (counts_stacks ? 1024 : 128) + grpc * 48 +
                               budgets.grpc_calls.limit * (counts_stacks ? 1024 : 96);

            ck_assert_uint_le(adapters + budgets.request_bytes.limit + kibibytes * KIBIBYTE,
                              memory);
            ck_assert_uint_le(http + 3 * grpc + 160, descriptors);
            ck_assert(grpc >= 10 && (http >= 16) == options.has_http);

            if (memory >= 1200 * MEBIBYTE) {
                ck_assert_uint_ge(budgets.request_bytes.limit, LARGEST_UPLOAD);
                ck_assert_uint_ge(adapters, 256 * MEBIBYTE);
            }
        }
    }
}
END_TEST

START_TEST(a_flag_leaves_the_rest_to_the_others)
{
    MemoryRoom memory = {2 * GIBIBYTE, SIZE_MAX};
    Budgets budgets = {0};

    plan((SizingOptions){.http_connections = 800, .has_http = true}, memory, 1024, &budgets);
    ck_assert_uint_eq(budgets.grpc_connections.limit, (1024 - 160 - 800) / 3);
    plan((SizingOptions){.grpc_connections = 200, .has_http = true}, memory, 1024, &budgets);
    ck_assert_uint_eq(budgets.http_connections.limit, 1024 - 160 - 3 * 200);

    ck_assert_uint_eq(plan((SizingOptions){.adapter_bytes = GIBIBYTE}, memory, 1 << 20, &budgets),
                      GIBIBYTE);
    ck_assert_uint_lt(budgets.request_bytes.limit, 700 * MEBIBYTE);
    plan((SizingOptions){.adapter_bytes = SIZE_MAX / 4}, memory, 1 << 20, &budgets);
    ck_assert_uint_gt(budgets.request_bytes.limit, 500 * MEBIBYTE);

    SizingOptions greedy = {.grpc_connections = _i == 0 ? 289 : SIZE_MAX};
    EXPECT_FAILURE(sizing_limit_connections(&greedy, memory, 1024, &budgets),
                   STATUS_INVALID_ARGUMENT, "1024 open files");
}
END_TEST

START_TEST(images_get_up_to_a_quarter_of_the_hosts_memory)
{
    MemoryRoom memory = {64 * GIBIBYTE, SIZE_MAX};
    SizingOptions options = {.adapter_bytes = 60 * GIBIBYTE}; /* That is the device's. */
    Budgets budgets = {0};

    ck_assert_uint_eq(sizing_share_with_images(&options, memory, &budgets), 16 * GIBIBYTE);
    options.adapter_host_bytes = 40 * GIBIBYTE;
    ck_assert_uint_eq(sizing_share_with_images(&options, memory, &budgets), 40 * GIBIBYTE);
    options = (SizingOptions){.keeps_no_images = true};
    ck_assert_uint_eq(sizing_share_with_images(&options, memory, &budgets), 0);
}
END_TEST

START_TEST(a_budget_that_was_lowered_below_its_use_refuses)
{
    Budget budget = {10};

    ck_assert(budget_take(&budget, 8));
    budget.limit = 5;
    ck_assert(!budget_take(&budget, 1));
    budget_give(&budget, 8);
    ck_assert(budget_take(&budget, 5) && budget.refusals == 1);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_large_machine_gets_the_ceilings);
    tcase_add_loop_test(tests, the_defaults_fit_any_limits, 0, 4);
    tcase_add_loop_test(tests, a_flag_leaves_the_rest_to_the_others, 0, 2);
    tcase_add_test(tests, images_get_up_to_a_quarter_of_the_hosts_memory);
    tcase_add_test(tests, a_budget_that_was_lowered_below_its_use_refuses);
}
