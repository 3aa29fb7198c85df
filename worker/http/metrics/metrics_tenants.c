/* Who uses the worker: metrics by adapter and by route. */
#include <stddef.h>

#include "worker/http/metrics/metrics.h"

/* A family with a series for each account. */
typedef struct {
    const char *name;
    const char *help;
    size_t offset; /* Of its count or its histogram, in an AdapterAccount. */
} Family;

static const Family token_families[] = {
    {"polylora_adapter_prompt_tokens_total", "Tokens of prompts.",
     offsetof(AdapterAccount, prompt_tokens)},
    {"polylora_adapter_cached_tokens_total", "Those of them that the prefix cache had.",
     offsetof(AdapterAccount, cached_tokens)},
    {"polylora_adapter_generated_tokens_total", "Tokens of answers.",
     offsetof(AdapterAccount, generated_tokens)},
};

static const Family latency_families[] = {
    {"polylora_adapter_time_to_first_token_seconds", "From a request to an answer's first token.",
     offsetof(AdapterAccount, first_token)},
    {"polylora_adapter_answer_seconds", "From a request to an answer's last token.",
     offsetof(AdapterAccount, whole_answer)},
};

static Label adapter_label(const char *name)
{
    return (Label){"adapter", name};
}

static const void *member_of(const AdapterAccount *account, const Family *family)
{
    return (const char *)account + family->offset;
}

static void write_requests(FILE *page, const AdapterAccount *accounts, size_t count)
{
    const char *name = "polylora_adapter_requests_total";

    write_heading(page, name, "counter", "Prompts by how they ended, and refused requests.");
    for (size_t index = 0; index < count; index++) {
        const AdapterAccount *account = &accounts[index];
        Label adapter = adapter_label(account->name);

        for (size_t finish = 0; finish < FINISH_KINDS; finish++) {
            write_sample(page, name, adapter, (Label){"outcome", finish_labels[finish]},
                         (double)account->endings[finish]);
        }
        write_sample(page, name, adapter, (Label){"outcome", "refused"}, (double)account->refusals);
    }
}

static void write_tokens(FILE *page, const Family *family, const AdapterAccount *accounts,
                         size_t count)
{
    write_heading(page, family->name, "counter", family->help);
    for (size_t index = 0; index < count; index++) {
        write_sample(page, family->name, adapter_label(accounts[index].name), (Label){0},
                     (double)*(const size_t *)member_of(&accounts[index], family));
    }
}

static void write_latencies(FILE *page, const Family *family, const AdapterAccount *accounts,
                            size_t count)
{
    write_heading(page, family->name, "histogram", family->help);
    for (size_t index = 0; index < count; index++) {
        write_histogram(page, family->name, adapter_label(accounts[index].name),
                        member_of(&accounts[index], family));
    }
}

/* Writes the first `most` loaded adapters whose value is not zero. */
static void write_loaded(FILE *page, const char *name, const AdapterList *adapters, size_t most,
                         size_t (*value_of)(const ListedAdapter *adapter))
{
    for (size_t index = 0; index < adapters->count && most > 0; index++) {
        const ListedAdapter *adapter = &adapters->items[index];

        if (value_of(adapter) > 0) {
            write_sample(page, name, adapter_label(adapter->name), (Label){0},
                         (double)value_of(adapter));
            most--;
        }
    }
}

static size_t resident_bytes_of(const ListedAdapter *adapter)
{
    return adapter->facts.is_resident ? adapter->facts.content.size_bytes : 0;
}

static size_t step_tokens_of(const ListedAdapter *adapter)
{
    return adapter->step_tokens;
}

static void write_resident_bytes(FILE *page, const Snapshot *snapshot, size_t most)
{
    const char *name = "polylora_adapter_resident_bytes";

    write_heading(page, name, "gauge", "The size of each adapter that is in memory.");
    if (snapshot->names_adapters) {
        write_loaded(page, name, &snapshot->adapters, most, resident_bytes_of);
    } else {
        write_sample(page, name, adapter_label(ALL_ADAPTERS), (Label){0},
                     (double)snapshot->load.adapter_bytes);
    }
}

/* These counts have no sum to stand in for them: it would fall whenever a name is replaced. */
static void write_step_tokens(FILE *page, const Snapshot *snapshot, size_t most)
{
    const char *name = "polylora_adapter_step_tokens_total";

    write_heading(page, name, "counter", "Tokens of Step rows, for a name's present weights.");
    if (snapshot->names_adapters) {
        write_loaded(page, name, &snapshot->adapters, most, step_tokens_of);
    }
}

static void write_routes(FILE *page, const Buffer *routes)
{
    const RouteAccount *accounts = (const RouteAccount *)routes->data;
    const char *name = "polylora_requests_total";

    write_heading(page, name, "counter", "HTTP requests and gRPC calls that have ended.");
    for (size_t index = 0; index < routes->size / sizeof *accounts; index++) {
        write_sample(page, name, (Label){"route", accounts[index].route},
                     (Label){"status", accounts[index].status}, (double)accounts[index].count);
    }
}

static void write_accounts(FILE *page, const AdapterAccount *accounts, size_t count)
{
    write_requests(page, accounts, count);
    for (size_t index = 0; index < COUNT_OF(token_families); index++) {
        write_tokens(page, &token_families[index], accounts, count);
    }
    for (size_t index = 0; index < COUNT_OF(latency_families); index++) {
        write_latencies(page, &latency_families[index], accounts, count);
    }
}

void write_tenant_metrics(FILE *page, const Snapshot *snapshot)
{
    UsageTable *usage_table = snapshot->serving->usage_table;
    size_t most = usage_options(usage_table)->most_adapters;

    write_routes(page, &snapshot->routes);
    if (snapshot->names_adapters) {
        write_accounts(page, (const AdapterAccount *)snapshot->accounts.data,
                       snapshot->accounts.size / sizeof(AdapterAccount));
    } else {
        AdapterAccount total = usage_total(usage_table);
        write_accounts(page, &total, 1);
    }
    write_resident_bytes(page, snapshot, most);
    write_step_tokens(page, snapshot, most);
}
