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
    size_t most_adapters; /* One that has been idle for 15 minutes gives its place up. */
    bool logs_requests;
} LedgerOptions;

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

typedef struct Ledger Ledger;

Status ledger_create(const LedgerOptions *options, Ledger **ledger);

/* Accepts NULL. */
void ledger_destroy(Ledger *ledger);

const LedgerOptions *ledger_options(const Ledger *ledger);

/* `now` is by system_seconds. What there is no memory for goes uncounted. */
void ledger_count_answer(Ledger *ledger, const char *adapter, const AnswerUsage *usage, double now);
void ledger_count_refusal(Ledger *ledger, const char *adapter, double now);

/* `route` must last for ever. Both come from short lists, and never from a caller. */
void ledger_count_request(Ledger *ledger, const char *route, const char *status);

/*
 * Whether a failure may have a line in the log, so that a flood of them cannot drown the rest.
 * If it may, `skipped` is how many have had none since the last that did.
 */
bool ledger_allows_line(Ledger *ledger, double now, size_t *skipped);

/* Appends to lists of AdapterAccount and of RouteAccount. */
Status ledger_copy(Ledger *ledger, Buffer *adapters, Buffer *routes);

/* The account of ALL_ADAPTERS. Unlike a sum of the others, it never falls when one is closed. */
AdapterAccount ledger_total(Ledger *ledger);
