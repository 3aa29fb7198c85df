/* /metrics, in Prometheus's text format. The vllm: gauges are the ones that routers read. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "worker/http/routes.h"

typedef struct {
    const char *name;
    const char *help;
    double value;
} Figure;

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

    for (size_t index = 0; index < HISTOGRAM_BOUNDS; index++) {
        fprintf(page, "%s_bucket{le=\"%g\"} %zu\n", name, histogram_bounds[index],
                values->at_most[index]);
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

static bool is_resident(const Engine *engine, const AdapterVersion *version)
{
    (void)engine;
    return version->residence == ADAPTER_RESIDENT;
}

static bool is_awaited(const Engine *engine, const AdapterVersion *version)
{
    return version->residence == ADAPTER_RETURNING ||
           engine_adapter_use(engine, version).is_waiting;
}

/* Gives how many it wrote. A router would read a name with a comma as two others. */
static size_t write_adapter_names(FILE *page, const Engine *engine,
                                  bool (*is_listed)(const Engine *, const AdapterVersion *))
{
    size_t count = 0;

    for (const AdapterName *name = NULL; (name = engine_next_adapter(engine, name)) != NULL;) {
        if (is_listed(engine, name->version) && strchr(name->text, ',') == NULL) {
            fputs(count++ > 0 ? "," : "", page);
            write_label_text(page, name->text);
        }
    }
    return count;
}

/* How many more adapters fit without an eviction, if they are as large as the largest. */
static size_t room_for_adapters(const Engine *engine, const EngineLoad *load)
{
    size_t largest = 1;

    for (const AdapterName *name = NULL; (name = engine_next_adapter(engine, name)) != NULL;) {
        largest = larger(largest, name->version->content.size_bytes);
    }
    return (load->adapter_budget - smaller(load->adapter_bytes, load->adapter_budget)) / largest;
}

/*
 * The Inference Extension prefers a worker whose running list has the adapter, and then one whose
 * two lists together are shorter than max_lora. So that list has the idle ones too, and max_lora
 * passes the rows of a batch when it must, to say that there is still room.
 */
static void write_adapters(FILE *page, const Engine *engine, const EngineLoad *load)
{
    write_heading(page, "vllm:lora_requests_info", "gauge",
                  "The adapters in memory, and those that are waited for. The value is the time, "
                  "in seconds since 1970.");

    fputs("vllm:lora_requests_info{running_lora_adapters=\"", page);
    size_t resident = write_adapter_names(page, engine, is_resident);
    fputs("\",waiting_lora_adapters=\"", page);
    size_t waiting = write_adapter_names(page, engine, is_awaited);

    size_t most = smaller(resident + room_for_adapters(engine, load),
                          larger(engine_info(engine)->limits.rows, resident + waiting + 1));
    fprintf(page, "\",max_lora=\"%zu\"} %lld\n", most, (long long)time(NULL));
}

static void write_for_routers(FILE *page, const Engine *engine, const EngineLoad *load)
{
    const EngineInfo *info = engine_info(engine);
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
    write_adapters(page, engine, load);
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
        {"polylora_adapter_reloads_total", "Evicted adapters read again.",
         (double)done->adapter_reloads},
        {"polylora_adapter_failures_total", "Loads and reloads that failed.",
         (double)done->adapter_failures},
        {"polylora_adapters", "Names of adapters.", (double)load->adapter_names},
        {"polylora_resident_adapters", "Adapters in memory.", (double)load->resident_adapters},
        {"polylora_adapter_memory_bytes", "Memory that adapters take.",
         (double)load->adapter_bytes},
        {"polylora_adapter_budget_bytes", "The most that they may take.",
         (double)load->adapter_budget},
    };
    write_figures(page, figures, COUNT_OF(figures));

    write_heading(page, "polylora_answers_total", "counter", "Answers, by how they ended.");
    for (size_t finish = 0; finish < FINISH_KINDS; finish++) {
        fprintf(page, "polylora_answers_total{finish=\"%s\"} %zu\n", endings[finish],
                done->endings[finish]);
    }
}

static Status write_page(const Engine *engine, void *page)
{
    Statistics done = engine_statistics(engine);
    EngineLoad load = engine_load(engine);

    write_for_routers(page, engine, &load);
    write_counts(page, &done, &load);
    write_histogram(page, "polylora_time_to_first_token_seconds",
                    "From a request to an answer's first token.", &done.first_token);
    write_histogram(page, "polylora_inter_token_seconds", "Between an answer's tokens.",
                    &done.next_token);
    write_histogram(page, "polylora_answer_seconds", "From a request to an answer's last token.",
                    &done.whole_answer);
    write_histogram(page, "polylora_forward_pass_seconds", "One forward pass.", &done.pass);
    write_histogram(page, "polylora_adapter_read_seconds",
                    "Reading an adapter and putting it on the device.", &done.adapter_read);
    return success();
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
    loop_observe(serving->loop, write_page, page);

    bool is_whole = ferror(page) == 0;
    is_whole &= fclose(page) == 0;
    if (is_whole) {
        http_respond(request, MHD_HTTP_OK, "text/plain; version=0.0.4; charset=utf-8",
                     (Text){text, size});
    }
    free(text);
    return is_whole ? success() : out_of_memory("the metrics");
}
