/* The metrics that routers and dashboards know by vLLM's names. */
#include <string.h>
#include <time.h>

#include "worker/http/metrics/metrics.h"

static bool is_resident(const ListedAdapter *adapter)
{
    return adapter->facts.is_resident;
}

static bool is_awaited(const ListedAdapter *adapter)
{
    return adapter->is_awaited;
}

/* Gives how many it wrote. A router would read a name with a comma as two others. */
static size_t write_adapter_names(FILE *page, const Snapshot *snapshot,
                                  bool (*is_listed)(const ListedAdapter *))
{
    const AdapterList *adapters = &snapshot->adapters;
    size_t count = 0;

    for (size_t index = 0; snapshot->names_adapters && index < adapters->count; index++) {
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
 * passes the rows of a batch when it must, to say that there is still room. Where names are
 * withheld both lists are empty, and max_lora is the room alone.
 */
static void write_adapters(FILE *page, const Snapshot *snapshot)
{
    write_heading(page, "vllm:lora_requests_info", "gauge",
                  "The adapters in memory, and those that are waited for. The value is the time, "
                  "in seconds since 1970.");

    fputs("vllm:lora_requests_info{running_lora_adapters=\"", page);
    size_t resident = write_adapter_names(page, snapshot, is_resident);
    fputs("\",waiting_lora_adapters=\"", page);
    size_t waiting = write_adapter_names(page, snapshot, is_awaited);

    size_t most = smaller(
        resident + room_for_adapters(snapshot),
        larger(serving_engine_info(snapshot->serving)->limits.rows, resident + waiting + 1));
    fprintf(page, "\",max_lora=\"%zu\"} %lld\n", most, (long long)time(NULL));
}

/* These have no model_name: a new label would break the queries that are written against them. */
static void write_for_routers(FILE *page, const Snapshot *snapshot)
{
    const EngineInfo *info = serving_engine_info(snapshot->serving);
    const EngineLoad *load = &snapshot->load;
    const Figure figures[] = {
        {"vllm:num_requests_waiting", "Prompts that wait for a row, pages or an adapter.",
         (double)load->waiting_prompts},
        {"vllm:num_requests_running", "Prompts and Step sequences that hold pages.",
         (double)(load->running_prompts + load->step_sequences)},
        {"vllm:kv_cache_usage_perc", "The share of the KV pool that sequences hold, from 0 to 1.",
         1 - (double)load->free_pages / (double)info->total_pages},
    };
    write_figures(page, figures, COUNT_OF(figures), (Label){0});

    write_heading(page, "vllm:cache_config_info", "gauge", "The KV pool's settings.");
    fprintf(page,
            "vllm:cache_config_info{block_size=\"%d\",num_gpu_blocks=\"%zu\","
            "enable_prefix_caching=\"%s\"} 1\n",
            PAGE_TOKENS, info->total_pages, info->has_prefix_cache ? "True" : "False");
    write_adapters(page, snapshot);
}

static void write_counters(FILE *page, const Statistics *done, Label model)
{
    static const char *const reasons[FINISH_KINDS] = {"abort", "stop", "length", "error"};
    const char *endings = "vllm:request_success_total";
    const Figure figures[] = {
        {"vllm:prompt_tokens_total", "Tokens of prompts.", (double)done->prompt_tokens},
        {"vllm:generation_tokens_total", "Tokens sampled.", (double)done->sampled_tokens},
        {"vllm:prefix_cache_queries_total", "Tokens of prompts.", (double)done->prompt_tokens},
        {"vllm:prefix_cache_hits_total", "Those of them that the prefix cache had.",
         (double)done->cached_tokens},
        {"vllm:num_preemptions_total", "Times that a prompt gave up its pages.",
         (double)done->preemptions},
        {"vllm:spec_decode_num_drafts_total", "Drafts that a pass has checked.",
         (double)done->drafts},
        {"vllm:spec_decode_num_draft_tokens_total", "Their tokens.", (double)done->draft_tokens},
        {"vllm:spec_decode_num_accepted_tokens_total", "Those of them that were right.",
         (double)done->accepted_draft_tokens},
    };
    write_figures(page, figures, COUNT_OF(figures), model);

    write_heading(page, endings, "counter", "Answers, by how they ended.");
    for (size_t finish = 0; finish < FINISH_KINDS; finish++) {
        write_sample(page, endings, model, (Label){"finished_reason", reasons[finish]},
                     (double)done->endings[finish]);
    }
}

void write_vllm_metrics(FILE *page, const Snapshot *snapshot)
{
    const Statistics *done = &snapshot->done;
    Label model = {"model_name", snapshot->serving->model_name};
    const Distribution distributions[] = {
        {"vllm:time_to_first_token_seconds", "From a request to an answer's first token.",
         &done->first_token},
        {"vllm:inter_token_latency_seconds", "Between an answer's tokens.", &done->next_token},
        {"vllm:request_time_per_output_token_seconds", "Each answer's mean time between tokens.",
         &done->mean_next_token},
        {"vllm:e2e_request_latency_seconds", "From a request to an answer's last token.",
         &done->whole_answer},
        {"vllm:request_queue_time_seconds", "From a request to its first pass.", &done->queue},
        {"vllm:request_prefill_time_seconds", "From then to its first token.", &done->prefill},
        {"vllm:request_decode_time_seconds", "From then to its last token.", &done->decode},
        {"vllm:request_prompt_tokens", "The length of a prompt.", &done->prompt_length},
        {"vllm:request_generation_tokens", "The length of an answer.", &done->answer_length},
    };

    write_for_routers(page, snapshot);
    write_counters(page, done, model);
    write_distributions(page, distributions, COUNT_OF(distributions), model);
}
