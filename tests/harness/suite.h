/* What every C test needs. Each test program defines add_tests, and suite.c has its main. */
#pragma once

#include <check.h>
#include <string.h>

#include "tests/harness/random.h"

void add_tests(TCase *tests);

/* For add_tests: ends the program so that meson reports a skip. */
_Noreturn void skip_all(const char *reason);

#define EXPECT_OK(expression) expect_status(expression, STATUS_OK, "", __FILE__, __LINE__)

/* `words` must be part of the message. */
#define EXPECT_FAILURE(expression, code, words) \
    expect_status(expression, code, words, __FILE__, __LINE__)

static inline void expect_status(Status status, StatusCode code, const char *words,
                                 const char *file, int line)
{
    if (status.code != code || strstr(status.message, words) == NULL) {
        ck_abort_msg("%s:%d: code %d, \"%s\"", file, line, status.code, status.message);
    }
}

/* Fails on NaN. Unlike Check's own assertions it costs nothing when it holds. */
void expect_close(double actual, double expected, double tolerance);
