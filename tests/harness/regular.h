/* What the suites of worker/constraints/regular share. A compile that fails ends the test. */
#pragma once

#include "tests/harness/suite.h"
#include "worker/constraints/regular/pattern.h"

/* Each test runs in a process of its own, inside workspace_try on this workspace. */
static Workspace workspace;

typedef struct {
    void (*body)(int index);
    int index;
} Trial;

static inline void run_trial(void *context)
{
    const Trial *trial = context;

    trial->body(trial->index);
}

/* Defines a test whose body may use `workspace`. A loop's index is `_i`, as in Check. */
#define WORKSPACE_TEST(name)                                                        \
    static void name##_body(int _i);                                                \
    START_TEST(name)                                                                \
    {                                                                               \
        EXPECT_OK(workspace_try(&workspace, run_trial, &(Trial){name##_body, _i})); \
        workspace_free(&workspace);                                                 \
    }                                                                               \
    END_TEST                                                                        \
    static void name##_body(int _i __attribute__((unused)))

static inline const TextRule *compile(const char *pattern, MatchMode mode)
{
    return pattern_compile(&workspace, text_of(pattern), mode);
}

static inline bool matches(const TextRule *rule, const char *text)
{
    return text_rule_matches(rule, text_of(text));
}

/* The list ends with NULL. `name` says in a failure what the rule is. */
static inline void expect_matches(const TextRule *rule, const char *name, const char *const *texts,
                                  bool expected)
{
    for (; *texts != NULL; texts++) {
        ck_assert_msg(matches(rule, *texts) == expected, "%s should %s \"%s\"", name,
                      expected ? "accept" : "reject", *texts);
    }
}
