/* Who has used the worker: totals by adapter and by route. Any thread may use it. */
#pragma once

#include "common/buffer.h"
#include "scheduler/adapter_registry.h"
#include "worker/engine/statistics.h"

/* The account of all adapters for which there is no room. */
#define OTHER_ADAPTERS "(other)"

/* The account that counts every request once more, whatever its adapter. */
#define ALL_ADAPTERS "(all)"

typedef struct {
    size_t most_adapters; /* The most accounts. One that is idle for 15 minutes can be reused. */
    bool logs_requests;
} UsageOptions;

/* Each prompt, and each choice of one, counts as a request. A refusal counts once. */
typedef struct {
    char name[MAX_ADAPTER_NAME + 1];
    double last_use;

    size_t endings[FINISH_KINDS];
    size_t refusals;
    size_t prompt_tokens;
    size_t cached_tokens;
    size_t generated_tokens;
    Histogram first_token;
    Histogram whole_answer;
} AdapterAccount;

typedef struct {
    const char *route;
    char status[24];
    size_t count;
} RouteAccount;

typedef struct UsageTable UsageTable;

Status usage_create(const UsageOptions *options, UsageTable **usage_table);

/* Accepts NULL. */
void usage_destroy(UsageTable *usage_table);

const UsageOptions *usage_options(const UsageTable *usage_table);

/* Counts an answer, unless memory is short. `now` is on the clock of system_seconds. */
void usage_count_answer(UsageTable *usage_table, const char *adapter, const AnswerUsage *usage,
                        double now);
void usage_count_refusal(UsageTable *usage_table, const char *adapter, double now);

/*
 * Counts a request. `route` is a static string. It and `status` come from short lists, and never
 * from a caller.
 */
void usage_count_request(UsageTable *usage_table, const char *route, const char *status);

/*
 * Whether a failure may have a line in the log, so that a flood of them cannot drown the rest.
 * If it may, `skipped` is how many have had none since the last that did.
 */
bool usage_allows_line(UsageTable *usage_table, double now, size_t *skipped);

/* Appends to lists of AdapterAccount and of RouteAccount. */
Status usage_copy(UsageTable *usage_table, Buffer *adapters, Buffer *routes);

/* The account of ALL_ADAPTERS. Unlike a sum of the others, it never falls when one is closed. */
AdapterAccount usage_total(UsageTable *usage_table);
