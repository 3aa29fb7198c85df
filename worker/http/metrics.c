/* /metrics, in Prometheus's text format. The vllm: gauges are the ones that routers read. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "worker/http/budget_metrics.h"
#include "worker/http/routes.h"

typedef struct {
    const char *name;
    const char *help;
    double value;
} Figure;

/* All that the page says of the engine. The engine waits while this is copied, and no longer. */
typedef struct {
    const EngineInfo *info;
    EngineLoad load;
    Statistics done;
    AdapterList adapters;
} Snapshot;

static Status take_snapshot(const Engine *engine, void *argument)
{
    Snapshot *snapshot = argument;

    *snapshot = (Snapshot){engine_info(engine), engine_load(engine), engine_statistics(engine)};
    return engine_copy_adapters(engine, &snapshot->adapters);
}

static void write_heading(FILE *page, const char *name, const char *type, const char *help)
{
    fprintf(page, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void write_figures(FILE *page, const Figure *figures, size_t count)
{
    for (const Figure *figure = figures; figure < figures + count; figure++) {
        write_heading(page, figure->name, ends_with(figure->name, "_total") ? "counter" : "gauge",
                      figure->help);
        fprintf(page, "%s %.15g\n", figure->name, figure->value);
    }
}

static void write_histogram(FILE *page, const char *name, const char *help, const Histogram *values)
{
    write_heading(page, name, "histogram", help);

    for (size_t index = 0, at_most = 0; index < HISTOGRAM_BOUNDS; index++) {
        at_most += values->counts[index];
        fprintf(page, "%s_bucket{le=\"%g\"} %zu\n", name, histogram_bounds[index], at_most);
    }
    fprintf(page, "%s_bucket{le=\"+Inf\"} %zu\n%s_sum %.15g\n%s_count %zu\n", name, values->count,
            name, values->sum, name, values->count);
}

static void write_label_text(FILE *page, const char *text)
{
    for (; *text != '\0'; text++) {
        if (*text == '\\' || *text == '"' || *text == '\n') {
            fputc('\\', page);
        }
        fputc(*text == '\n' ? 'n' : *text, page);
    }
}

static bool is_resident(const ListedAdapter *adapter)
{
    return adapter->facts.is_resident;
}

static bool is_awaited(const ListedAdapter *adapter)
{
    return adapter->is_awaited;
}

/* Gives how many it wrote. A router would read a name with a comma as two others. */
static size_t write_adapter_names(FILE *page, const AdapterList *adapters,
                                  bool (*is_listed)(const ListedAdapter *))
{
    size_t count = 0;

    for (size_t index = 0; index < adapters->count; index++) {
        const ListedAdapter *adapter = &adapters->items[index];

        if (is_listed(adapter) && strchr(adapter->name, ',') == NULL) {
            fputs(count++ > 0 ? "," : "", page);
            write_label_text(page, adapter->name);
        }
    }
    return count;
}

/* How many more adapters fit without an eviction, if they are as large as the largest. */
static size_t room_for_adapters(const Snapshot *snapshot)
{
    const EngineLoad *load = &snapshot->load;
    size_t largest = 1;

    for (size_t index = 0; index < snapshot->adapters.count; index++) {
        largest = larger(largest, snapshot->adapters.items[index].facts.content.size_bytes);
    }
    return (load->adapter_budget - smaller(load->adapter_bytes, load->adapter_budget)) / largest;
}

/*
 * The Inference Extension prefers a worker whose running list has the adapter, and then one whose
 * two lists together are shorter than max_lora. So that list has the idle ones too, and max_lora
 * passes the rows of a batch when it must, to say that there is still room.
 */
static void write_adapters(FILE *page, const Snapshot *snapshot)
{
    write_heading(page, "vllm:lora_requests_info", "gauge",
                  "The adapters in memory, and those that are waited for. The value is the time, "
                  "in seconds since 1970.");

    fputs("vllm:lora_requests_info{running_lora_adapters=\"", page);
    size_t resident = write_adapter_names(page, &snapshot->adapters, is_resident);
    fputs("\",waiting_lora_adapters=\"", page);
    size_t waiting = write_adapter_names(page, &snapshot->adapters, is_awaited);

    size_t most = smaller(resident + room_for_adapters(snapshot),
                          larger(snapshot->info->limits.rows, resident + waiting + 1));
    fprintf(page, "\",max_lora=\"%zu\"} %lld\n", most, (long long)time(NULL));
}

static void write_for_routers(FILE *page, const Snapshot *snapshot)
{
    const EngineInfo *info = snapshot->info;
    const EngineLoad *load = &snapshot->load;
    const Figure figures[] = {
        {"vllm:num_requests_waiting", "Prompts that wait for a row, pages or an adapter.",
         (double)load->waiting_prompts},
        {"vllm:num_requests_running", "Prompts and Step sequences that hold pages.",
         (double)(load->running_prompts + load->step_sequences)},
        {"vllm:kv_cache_usage_perc", "The share of the KV pool that sequences hold, from 0 to 1.",
         1 - (double)load->free_pages / (double)info->kv.page_count},
    };
    write_figures(page, figures, COUNT_OF(figures));

    write_heading(page, "vllm:cache_config_info", "gauge", "The KV pool's settings.");
    fprintf(page,
            "vllm:cache_config_info{block_size=\"%d\",num_gpu_blocks=\"%zu\","
            "enable_prefix_caching=\"%s\"} 1\n",
            PAGE_TOKENS, info->kv.page_count, info->has_prefix_cache ? "True" : "False");
    write_adapters(page, snapshot);
}

static void write_counts(FILE *page, const Statistics *done, const EngineLoad *load)
{
    static const char *const endings[FINISH_KINDS] = {"cancelled", "stop", "length", "error"};
    const Figure figures[] = {
        {"polylora_prompt_tokens_total", "Tokens of prompts and of prefill rows.",
         (double)done->prompt_tokens},
        {"polylora_cached_tokens_total", "Those of them that the prefix cache had.",
         (double)done->cached_tokens},
        {"polylora_generated_tokens_total", "Tokens sampled.", (double)done->sampled_tokens},
        {"polylora_preemptions_total", "Times that a prompt gave up its pages.",
         (double)done->preemptions},
        {"polylora_adapter_loads_total", "Adapters loaded.", (double)done->adapter_loads},
        {"polylora_adapter_evictions_total", "Adapters evicted.", (double)done->adapter_evictions},
        {"polylora_adapter_reloads_total", "Evicted adapters brought back.",
         (double)done->adapter_reloads},
        {"polylora_adapter_host_reloads_total", "Those of them that came from host memory.",
         (double)done->adapter_host_reloads},
        {"polylora_adapter_moved_bytes_total", "Bytes moved on the GPU to close gaps.",
         (double)done->adapter_moved_bytes},
        {"polylora_adapter_failures_total", "Loads and reloads that failed.",
         (double)done->adapter_failures},
        {"polylora_adapters", "Names of adapters.", (double)load->adapter_names},
        {"polylora_resident_adapters", "Adapters in memory.", (double)load->resident_adapters},
        {"polylora_adapter_memory_bytes", "Memory that adapters take.",
         (double)load->adapter_bytes},
        {"polylora_adapter_budget_bytes", "The most that they may take.",
         (double)load->adapter_budget},
        {"polylora_adapter_host_images", "Adapters that have an image in host memory.",
         (double)load->host_images},
        {"polylora_adapter_host_memory_bytes", "Host memory that is pinned for images.",
         (double)load->host_image_bytes},
        {"polylora_adapter_host_budget_bytes", "The most that may be pinned for them.",
         (double)load->host_image_budget},
    };
    write_figures(page, figures, COUNT_OF(figures));

    write_heading(page, "polylora_answers_total", "counter", "Answers, by how they ended.");
    for (size_t finish = 0; finish < FINISH_KINDS; finish++) {
        fprintf(page, "polylora_answers_total{finish=\"%s\"} %zu\n", endings[finish],
                done->endings[finish]);
    }
}

static void write_page(FILE *page, const Snapshot *snapshot)
{
    const Statistics *done = &snapshot->done;

    write_for_routers(page, snapshot);
    write_counts(page, done, &snapshot->load);
    write_histogram(page, "polylora_time_to_first_token_seconds",
                    "From a request to an answer's first token.", &done->first_token);
    write_histogram(page, "polylora_inter_token_seconds", "Between an answer's tokens.",
                    &done->next_token);
    write_histogram(page, "polylora_answer_seconds", "From a request to an answer's last token.",
                    &done->whole_answer);
    write_histogram(page, "polylora_forward_pass_seconds", "One forward pass.", &done->pass);
    write_histogram(page, "polylora_adapter_read_seconds",
                    "Reading an adapter and putting it on the device.", &done->adapter_read);
}

Status route_metrics(const Serving *serving, HttpRequest *request, json_t *body)
{
    char *text = NULL;
    size_t size = 0;
    FILE *page = open_memstream(&text, &size);
    (void)body;

    if (page == NULL) {
        return out_of_memory("the metrics");
    }

    Snapshot snapshot = {0};
    bool is_whole = !failed(loop_observe(serving->loop, take_snapshot, &snapshot));
    if (is_whole) {
        write_page(page, &snapshot);
        budget_metrics_write(page, serving->budgets);
    }
    adapter_list_free(&snapshot.adapters);

    is_whole &= ferror(page) == 0;
    is_whole &= fclose(page) == 0;
    if (is_whole) {
        http_respond(request, MHD_HTTP_OK, "text/plain; version=0.0.4; charset=utf-8",
                     (Text){text, size});
    }
    free(text);
    return is_whole ? success() : out_of_memory("the metrics");
}
