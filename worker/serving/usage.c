#include "worker/serving/usage.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define IDLE_SECONDS (15 * 60.0)
#define LINES_SECONDS 10.0

enum {
    MOST_LINES = 100 /* In LINES_SECONDS. */
};

struct Ledger {
    LedgerOptions options;

    pthread_mutex_t mutex; /* For the rest. */
    Buffer adapters;
    AdapterAccount others;
    AdapterAccount total;
    Buffer routes;

    double lines_start;
    size_t line_count;
    size_t skipped_lines;
};

Status ledger_create(const LedgerOptions *options, Ledger **created)
{
    Ledger *ledger = *created = malloc(sizeof *ledger);
    if (ledger == NULL) {
        return out_of_memory("the metrics");
    }

    *ledger = (Ledger){*options, PTHREAD_MUTEX_INITIALIZER, .others.name = OTHER_ADAPTERS,
                       .total.name = ALL_ADAPTERS};
    return success();
}

void ledger_destroy(Ledger *ledger)
{
    if (ledger != NULL) {
        buffer_free(&ledger->adapters);
        buffer_free(&ledger->routes);
        free(ledger);
    }
}

const LedgerOptions *ledger_options(const Ledger *ledger)
{
    return &ledger->options;
}

static AdapterAccount *open_account(Ledger *ledger, const char *name, AdapterAccount *stalest,
                                    double now)
{
    size_t count = ledger->adapters.size / sizeof(AdapterAccount);
    AdapterAccount fresh = {0};

    snprintf(fresh.name, sizeof fresh.name, "%s", name);
    if (count < ledger->options.most_adapters &&
        !failed(buffer_append(&ledger->adapters, &fresh, sizeof fresh))) {
        return (AdapterAccount *)ledger->adapters.data + count;
    }
    if (stalest != NULL && now - stalest->last_use > IDLE_SECONDS) {
        *stalest = fresh;
        return stalest;
    }
    return &ledger->others;
}

static AdapterAccount *find_account(Ledger *ledger, const char *name, double now)
{
    AdapterAccount *accounts = (AdapterAccount *)ledger->adapters.data;
    AdapterAccount *stalest = accounts;

    for (size_t index = 0; index < ledger->adapters.size / sizeof *accounts; index++) {
        if (strcmp(accounts[index].name, name) == 0) {
            return &accounts[index];
        }
        stalest = accounts[index].last_use < stalest->last_use ? &accounts[index] : stalest;
    }

    /* Two series with one label would make Prometheus drop the whole page. */
    return strcmp(name, OTHER_ADAPTERS) == 0 ? &ledger->others
                                             : open_account(ledger, name, stalest, now);
}

static void add_answer(AdapterAccount *account, const AnswerUsage *usage)
{
    account->endings[usage->finish]++;
    account->prompt_tokens += usage->prompt_tokens;
    account->cached_tokens += usage->cached_tokens;
    account->generated_tokens += usage->generated_tokens;

    if (usage->prompt_tokens > 0) {
        histogram_add(&account->first_token, usage->first_token_seconds);
    }
    if (is_whole_answer(usage)) {
        histogram_add(&account->whole_answer, usage->last_token_seconds);
    }
}

void ledger_count_answer(Ledger *ledger, const char *adapter, const AnswerUsage *usage, double now)
{
    pthread_mutex_lock(&ledger->mutex);
    AdapterAccount *account = find_account(ledger, adapter, now);

    account->last_use = now;
    add_answer(account, usage);
    add_answer(&ledger->total, usage);
    pthread_mutex_unlock(&ledger->mutex);
}

void ledger_count_refusal(Ledger *ledger, const char *adapter, double now)
{
    pthread_mutex_lock(&ledger->mutex);
    AdapterAccount *account = find_account(ledger, adapter, now);

    account->last_use = now;
    account->refusals++;
    ledger->total.refusals++;
    pthread_mutex_unlock(&ledger->mutex);
}

static void count_request(Buffer *routes, const char *route, const char *status)
{
    RouteAccount *accounts = (RouteAccount *)routes->data;
    RouteAccount fresh = {route, .count = 1};

    for (size_t index = 0; index < routes->size / sizeof *accounts; index++) {
        if (strcmp(accounts[index].status, status) == 0 &&
            strcmp(accounts[index].route, route) == 0) {
            accounts[index].count++;
            return;
        }
    }

    snprintf(fresh.status, sizeof fresh.status, "%s", status);
    buffer_append(routes, &fresh, sizeof fresh);
}

void ledger_count_request(Ledger *ledger, const char *route, const char *status)
{
    pthread_mutex_lock(&ledger->mutex);
    count_request(&ledger->routes, route, status);
    pthread_mutex_unlock(&ledger->mutex);
}

bool ledger_allows_line(Ledger *ledger, double now, size_t *skipped)
{
    pthread_mutex_lock(&ledger->mutex);
    if (now - ledger->lines_start >= LINES_SECONDS) {
        ledger->lines_start = now;
        ledger->line_count = 0;
    }

    bool is_allowed = ledger->line_count++ < MOST_LINES;
    *skipped = ledger->skipped_lines;
    ledger->skipped_lines = is_allowed ? 0 : ledger->skipped_lines + 1;
    pthread_mutex_unlock(&ledger->mutex);

    return is_allowed;
}

static Status copy_accounts(const Ledger *ledger, Buffer *adapters, Buffer *routes)
{
    TRY(buffer_append(adapters, ledger->adapters.data, ledger->adapters.size));
    if (ledger->others.last_use > 0) {
        TRY(buffer_append(adapters, &ledger->others, sizeof ledger->others));
    }
    return buffer_append(routes, ledger->routes.data, ledger->routes.size);
}

Status ledger_copy(Ledger *ledger, Buffer *adapters, Buffer *routes)
{
    pthread_mutex_lock(&ledger->mutex);
    Status status = copy_accounts(ledger, adapters, routes);
    pthread_mutex_unlock(&ledger->mutex);

    return status;
}

AdapterAccount ledger_total(Ledger *ledger)
{
    pthread_mutex_lock(&ledger->mutex);
    AdapterAccount total = ledger->total;
    pthread_mutex_unlock(&ledger->mutex);

    return total;
}
