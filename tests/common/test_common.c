#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/dtype.h"
#include "common/system.h"
#include "common/utf8.h"
#include "tests/harness/suite.h"

static uint16_t narrowed(DType dtype, float value)
{
    uint16_t bits = 0;

    dtype_store(dtype, &bits, 0, value);
    return bits;
}

START_TEST(narrow_types_round_to_nearest_even)
{
    DType dtype = (DType)_i;
    uint16_t infinity = dtype == DTYPE_F16 ? 0x7C00 : 0x7F80;

    for (uint16_t bits = 0; bits + 1 < infinity; bits++) {
        uint16_t pair[] = {bits, (uint16_t)(bits + 1)};
        float low = dtype_load(dtype, pair, 0);
        float middle = low + (dtype_load(dtype, pair, 1) - low) / 2;

        expect_close(narrowed(dtype, -low), bits | 0x8000, 0);
        expect_close(narrowed(dtype, nextafterf(middle, 0)), bits, 0);
        expect_close(narrowed(dtype, middle), bits + bits % 2, 0);
        expect_close(narrowed(dtype, nextafterf(middle, INFINITY)), bits + 1, 0);
    }

    uint16_t specials[] = {narrowed(dtype, 1.5F), narrowed(dtype, 3.4e38F), narrowed(dtype, NAN)};
    ck_assert_uint_eq(specials[0], dtype == DTYPE_F16 ? 0x3E00 : 0x3FC0);
    ck_assert(isinf(dtype_load(dtype, specials, 1)) && isnan(dtype_load(dtype, specials, 2)));
    ck_assert(dtype_all_finite(dtype, specials, 1) && !dtype_all_finite(dtype, specials, 2));
}
END_TEST

START_TEST(bad_utf8_is_found_and_scrubbed)
{
    static const char *const cases[][2] = {
        {"a\xC3\xA9\xE6\x97\xA5\xF4\x8F\xBF\xBF", "a\xC3\xA9\xE6\x97\xA5\xF4\x8F\xBF\xBF"},
        {"\xC0\x80", "??"},           /* Overlong. */
        {"\xE0\x9F\xBF", "???"},      /* Overlong. */
        {"\xED\xA0\x80", "???"},      /* A surrogate. */
        {"\xF4\x90\x80\x80", "????"}, /* Past U+10FFFF. */
        {"ok\xE6\x97", "ok??"},
    };

    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        char text[32];
        snprintf(text, sizeof text, "%s", cases[index][0]);
        utf8_scrub(text);
        ck_assert_str_eq(text, cases[index][1]);
    }
}
END_TEST

START_TEST(a_long_place_leaves_room_for_the_cause)
{
    char place[3001] = {0};
    for (size_t offset = 0; offset < 3000; offset++) {
        place[offset] = "\xE6\x97\xA5"[offset % 3];
    }

    Status status = status_within(place, failure(STATUS_NOT_FOUND, "the cause"));
    EXPECT_FAILURE(status, STATUS_NOT_FOUND, ": the cause");
    ck_assert_uint_eq(utf8_valid_prefix(status.message, strlen(status.message)),
                      strlen(status.message));
}
END_TEST

static size_t limit_from(size_t (*limit_of)(const char *), const char *name, const char *contents)
{
    char folder[] = "/tmp/polylora-cgroup-XXXXXX";
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/%s", mkdtemp(folder), name);
    FILE *file = fopen(path, "w");
    ck_assert_ptr_nonnull(file);
    fputs(contents, file);
    fclose(file);

    size_t limit = limit_of(folder);
    unlink(path);
    rmdir(folder);
    return limit;
}

START_TEST(cgroup_limits_are_read)
{
    ck_assert_uint_eq(limit_from(cgroup_processors, "cpu.max", "250000 100000\n"), 2);
    ck_assert_uint_eq(limit_from(cgroup_processors, "cpu.max", "50000 100000\n"), 1);
    ck_assert_uint_eq(limit_from(cgroup_processors, "cpu.max", "max 100000\n"), SIZE_MAX);
    ck_assert_uint_eq(limit_from(cgroup_memory, "memory.max", "1048576\n"), MEBIBYTE);
    ck_assert_uint_eq(limit_from(cgroup_memory, "memory.max", "max\n"), SIZE_MAX);
}
END_TEST

START_TEST(a_failure_keeps_its_cause_and_knows_where_its_reason_starts)
{
    Status status = status_of_item("input", 3, status_within("a: b", out_of_memory("a test")));

    ck_assert_int_eq(status.cause, CAUSE_OUT_OF_MEMORY);
    ck_assert_str_eq(status.message + status.place_size, "out of memory for a test");
    ck_assert_int_eq(reworded(status, "other words").cause, CAUSE_OUT_OF_MEMORY);
    ck_assert_int_eq(failure(status.code, "%s", status.message).cause, CAUSE_UNSPECIFIED);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, narrow_types_round_to_nearest_even, DTYPE_F16, DTYPE_BF16 + 1);
    tcase_add_test(tests, bad_utf8_is_found_and_scrubbed);
    tcase_add_test(tests, a_long_place_leaves_room_for_the_cause);
    tcase_add_test(tests, a_failure_keeps_its_cause_and_knows_where_its_reason_starts);
    tcase_add_test(tests, cgroup_limits_are_read);
}
