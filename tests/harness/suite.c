#include "tests/harness/suite.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    SKIPPED = 77
};

void expect_close(double actual, double expected, double tolerance)
{
    if (!(fabs(actual - expected) <= tolerance)) {
        ck_abort_msg("%.9g is not within %g of %.9g", actual, tolerance, expected);
    }
}

void skip_all(const char *reason)
{
    printf("skipped: %s\n", reason);
    exit(SKIPPED);
}

int main(int count, char **arguments)
{
    const char *slash = count > 0 ? strrchr(arguments[0], '/') : NULL;
    Suite *suite = suite_create(slash != NULL ? slash + 1 : "tests");
    TCase *tests = tcase_create("all");

    tcase_set_timeout(tests, 300);
    tcase_add_checked_fixture(tests, NULL, test_free_all);
    add_tests(tests);
    suite_add_tcase(suite, tests);

    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    bool passed = srunner_ntests_failed(runner) == 0 && srunner_ntests_run(runner) > 0;
    srunner_free(runner);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
