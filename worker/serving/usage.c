#include "worker/serving/usage.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define IDLE_SECONDS (15 * 60.0)
#define LINES_SECONDS 10.0

enum {
    MOST_LINES = 100 /* In LINES_SECONDS. */
};

struct UsageTable {
    UsageOptions options;

    pthread_mutex_t mutex; /* For the rest. */
    Buffer adapters;
    AdapterAccount others;
    AdapterAccount total;
    Buffer routes;

    double lines_start;
    size_t line_count;
    size_t skipped_lines;
};

Status usage_create(const UsageOptions *options, UsageTable **created)
{
    UsageTable *usage_table = *created = malloc(sizeof *usage_table);
    if (usage_table == NULL) {
        return out_of_memory("the metrics");
    }

    *usage_table = (UsageTable){*options, PTHREAD_MUTEX_INITIALIZER, .others.name = OTHER_ADAPTERS,
                                .total.name = ALL_ADAPTERS};
    return success();
}

void usage_destroy(UsageTable *usage_table)
{
    if (usage_table != NULL) {
        buffer_free(&usage_table->adapters);
        buffer_free(&usage_table->routes);
        free(usage_table);
    }
}

const UsageOptions *usage_options(const UsageTable *usage_table)
{
    return &usage_table->options;
}

static AdapterAccount *open_account(UsageTable *usage_table, const char *name,
                                    AdapterAccount *stalest, double now)
{
    size_t count = usage_table->adapters.size / sizeof(AdapterAccount);
    AdapterAccount fresh = {0};

    snprintf(fresh.name, sizeof fresh.name, "%s", name);
    if (count < usage_table->options.most_adapters &&
        !failed(buffer_append(&usage_table->adapters, &fresh, sizeof fresh))) {
        return (AdapterAccount *)usage_table->adapters.data + count;
    }
    if (stalest != NULL && now - stalest->last_use > IDLE_SECONDS) {
        *stalest = fresh;
        return stalest;
    }
    return &usage_table->others;
}

static AdapterAccount *find_account(UsageTable *usage_table, const char *name, double now)
{
    AdapterAccount *accounts = (AdapterAccount *)usage_table->adapters.data;
    AdapterAccount *stalest = accounts;

    for (size_t index = 0; index < usage_table->adapters.size / sizeof *accounts; index++) {
        if (strcmp(accounts[index].name, name) == 0) {
            return &accounts[index];
        }
        stalest = accounts[index].last_use < stalest->last_use ? &accounts[index] : stalest;
    }

    /* Two series with one label would make Prometheus drop the whole page. */
    return strcmp(name, OTHER_ADAPTERS) == 0 ? &usage_table->others
                                             : open_account(usage_table, name, stalest, now);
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

void usage_count_answer(UsageTable *usage_table, const char *adapter, const AnswerUsage *usage,
                        double now)
{
    pthread_mutex_lock(&usage_table->mutex);
    AdapterAccount *account = find_account(usage_table, adapter, now);

    account->last_use = now;
    add_answer(account, usage);
    add_answer(&usage_table->total, usage);
    pthread_mutex_unlock(&usage_table->mutex);
}

void usage_count_refusal(UsageTable *usage_table, const char *adapter, double now)
{
    pthread_mutex_lock(&usage_table->mutex);
    AdapterAccount *account = find_account(usage_table, adapter, now);

    account->last_use = now;
    account->refusals++;
    usage_table->total.refusals++;
    pthread_mutex_unlock(&usage_table->mutex);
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

void usage_count_request(UsageTable *usage_table, const char *route, const char *status)
{
    pthread_mutex_lock(&usage_table->mutex);
    count_request(&usage_table->routes, route, status);
    pthread_mutex_unlock(&usage_table->mutex);
}

bool usage_allows_line(UsageTable *usage_table, double now, size_t *skipped)
{
    pthread_mutex_lock(&usage_table->mutex);
    if (now - usage_table->lines_start >= LINES_SECONDS) {
        usage_table->lines_start = now;
        usage_table->line_count = 0;
    }

    bool is_allowed = usage_table->line_count++ < MOST_LINES;
    *skipped = usage_table->skipped_lines;
    usage_table->skipped_lines = is_allowed ? 0 : usage_table->skipped_lines + 1;
    pthread_mutex_unlock(&usage_table->mutex);

    return is_allowed;
}

static Status copy_accounts(const UsageTable *usage_table, Buffer *adapters, Buffer *routes)
{
    TRY(buffer_append(adapters, usage_table->adapters.data, usage_table->adapters.size));
    if (usage_table->others.last_use > 0) {
        TRY(buffer_append(adapters, &usage_table->others, sizeof usage_table->others));
    }
    return buffer_append(routes, usage_table->routes.data, usage_table->routes.size);
}

Status usage_copy(UsageTable *usage_table, Buffer *adapters, Buffer *routes)
{
    pthread_mutex_lock(&usage_table->mutex);
    Status status = copy_accounts(usage_table, adapters, routes);
    pthread_mutex_unlock(&usage_table->mutex);

    return status;
}

AdapterAccount usage_total(UsageTable *usage_table)
{
    pthread_mutex_lock(&usage_table->mutex);
    AdapterAccount total = usage_table->total;
    pthread_mutex_unlock(&usage_table->mutex);

    return total;
}
