/* JSON Schema's formats, by example and against the C library's calendar and addresses. */
#include <arpa/inet.h>
#include <stdio.h>
#include <time.h>

#include "common/cancellation.h"
#include "common/memory_tracker.h"
#include "tests/harness/regular.h"
#include "worker/constraints/regular/formats.h"

#define TEN "abcdefghij"
#define LONGEST_LABEL TEN TEN TEN TEN TEN TEN "abc"
#define LONGEST_HOSTNAME \
    LONGEST_LABEL "." LONGEST_LABEL "." LONGEST_LABEL "." TEN TEN TEN TEN TEN TEN "a"

static const struct {
    const char *name;
    const char *valid[10];
    const char *invalid[12];
} examples[] = {
    {"date", {"2024-02-29", "0001-01-01"}, {"2023-02-31", "0000-01-01", "2024-1-01", "20240101"}},
    {"time",
     {"00:00:00Z", "23:59:59.123456789z", "09:15:00-23:59"},
     {"09:15:00", "24:00:00Z", "23:59:60Z", "09:15Z", "09:15:00.Z", "09:15:00+01", "9:15:00Z"}},
    {"date-time",
     {"2000-02-29T09:15:00.5+05:30", "1999-12-31t23:59:59z"},
     {"1900-02-29T09:15:00Z", "2000-01-01 09:15:00Z", "2000-01-01T09:15:00", "2000-01-01"}},
    {"duration",
     {"P3Y6M4DT12H30M5S", "P3W", "PT90M", "P6M", "P1DT5S"},
     {"P", "PT", "P3DT", "P3Y4D", "P3W4D", "PT1.5S", "P4H", "-P3D"}},
    {"email",
     {"o'neil+tag@mail.example.com", "a@b.c", LONGEST_LABEL "a@" LONGEST_LABEL ".com"},
     {"a", "a@b", ".a@b.c", "a.@b.c", "a..b@c.d", "a@-b.c", "\"a b\"@c.d", "é@b.c",
      LONGEST_LABEL "ab@c.d", "a@" LONGEST_HOSTNAME}},
    {"hostname",
     {"localhost", "3com.a--b.example", LONGEST_HOSTNAME},
     {"", "a.", "a..b", "-a", "a-.b", "a_b", LONGEST_LABEL "a", LONGEST_HOSTNAME "a"}},
    {"ipv4", {"0.0.0.0", "255.249.199.10"}, {"1.2.3", "1.2.3.256", "1.2.3.04", "1.2.3.4/8"}},
    {"ipv6", {"::", "2001:DB8::1", "::ffff:10.0.0.1"}, {"1::2::3", "::1%lo", "[::1]", "::12345"}},
    {"uuid",
     {"123e4567-E89B-02d3-f456-426614174000"},
     {"123e4567e89b12d3a456426614174000", "123e4567-e89b-12d3-a456-42661417400g"}},
    {"uri",
     {"https://me:pw@example.com:8/a//b%2F?c=/?#d", "file:///etc", "urn:isbn:1", "a+b:", "a:/b",
      "http://[2001:db8::1]:80/", "http://[v1.a]"},
     {"example.com", "//example.com", "1a:b", "http://a b", "http://a/%2", "http://a/é",
      "http://a:b/", "http://a/#b#c", "http://[1]/"}},
};

static const TextRule *format(const char *name)
{
    return format_rule(&workspace, text_of(name));
}

WORKSPACE_TEST(a_format_has_its_valid_values_and_no_others)
{
    const char *name = examples[_i].name;

    expect_matches(format(name), name, examples[_i].valid, true);
    expect_matches(format(name), name, examples[_i].invalid, false);
}

static bool is_real_date(int year, int month, int day)
{
    struct tm date = {.tm_year = year - 1900, .tm_mon = month - 1, .tm_mday = day};

    timegm(&date);
    return date.tm_mon == month - 1 && date.tm_mday == day;
}

WORKSPACE_TEST(dates_are_those_of_the_calendar)
{
    const TextRule *rule = format("date");
    size_t mistakes = 0;

    for (int year = 1; year <= 9999; year++) {
        bool is_whole_year = year % 250 == 0;

        for (int month = is_whole_year ? 0 : 2; month <= (is_whole_year ? 13 : 2); month++) {
            for (int day = is_whole_year ? 0 : 28; day <= 32; day++) {
                char text[40];

                snprintf(text, sizeof text, "%04d-%02d-%02d", year, month, day);
                mistakes += matches(rule, text) != is_real_date(year, month, day);
            }
        }
    }
    ck_assert_uint_eq(mistakes, 0);

    /* Python's date(9999, 12, 31).toordinal() */
    ck_assert_uint_eq(text_rule_count(rule, (TextPlace){0}, ALL_CHARACTERS, SIZE_MAX), 3652059);
}

WORKSPACE_TEST(ipv6_addresses_are_those_that_inet_pton_reads)
{
    static const char *const groups[] = {"0", "a", "1F", "abc", "ffff", "7", "", "", "1.2.3.4"};
    const TextRule *rule = format("ipv6");
    size_t valid_count = 0;

    for (size_t round = 0; round < 50000; round++) {
        char text[100];
        char *end = text;
        struct in6_addr address;

        for (size_t left = 1 + random_below(10); left > 0; left--) {
            end = stpcpy(stpcpy(end, groups[random_below(COUNT_OF(groups))]), left > 1 ? ":" : "");
        }

        bool is_valid = inet_pton(AF_INET6, text, &address) == 1;
        if (matches(rule, text) != is_valid) {
            ck_abort_msg("%s", text);
        }
        valid_count += is_valid;
    }
    ck_assert_uint_gt(valid_count, 2000);
}

static bool refuse_memory(MemoryTracker *tracker, size_t size)
{
    (void)tracker;
    return size == 0;
}

static Status cancel(void *context)
{
    (void)context;
    return failure(STATUS_CANCELLED, "the caller has gone");
}

WORKSPACE_TEST(a_format_is_shared_and_costs_its_request_nothing)
{
    static MemoryTracker tracker = {refuse_memory};

    cancellation_set((Cancellation){cancel});
    while (!failed(cancellation_check())) {
    }
    memory_tracker_set(&tracker);

    const TextRule *rule = format("uri");
    ck_assert_ptr_eq(memory_tracker_set(NULL), &tracker);
    ck_assert(cancellation_set((Cancellation){0}).check == cancel);
    ck_assert_uint_eq(workspace.steps, 0);
    ck_assert_ptr_nonnull(rule);
    ck_assert_ptr_eq(format("uri"), rule);
    ck_assert_ptr_null(format("int32"));
}

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_format_has_its_valid_values_and_no_others, 0, COUNT_OF(examples));
    tcase_add_test(tests, dates_are_those_of_the_calendar);
    tcase_add_test(tests, ipv6_addresses_are_those_that_inet_pton_reads);
    tcase_add_test(tests, a_format_is_shared_and_costs_its_request_nothing);
}
