/* /metrics, and the engine's own part of it. */
#include "worker/http/metrics/metrics.h"

#include <stdlib.h>

#include "worker/http/routes.h"

static Status take_snapshot(const Engine *engine, void *argument)
{
    Snapshot *snapshot = argument;

    snapshot->load = engine_load(engine);
    snapshot->done = engine_statistics(engine);
    return engine_copy_adapters(engine, &snapshot->adapters);
}

static void write_counts(FILE *page, const Snapshot *snapshot)
{
    const Statistics *done = &snapshot->done;
    const EngineLoad *load = &snapshot->load;
    const Figure figures[] = {
        {"polylora_prompt_tokens_total", "Tokens of prompts and of prefill rows.",
         (double)done->prompt_tokens},
        {"polylora_cached_tokens_total", "Those of them that the prefix cache had.",
         (double)done->cached_tokens},
        {"polylora_generated_tokens_total", "Tokens sampled.", (double)done->sampled_tokens},
        {"polylora_preemptions_total", "Times that a prompt gave up its pages.",
         (double)done->preemptions},
        {"polylora_draft_tokens_total", "Guessed tokens that a pass has checked.",
         (double)done->draft_tokens},
        {"polylora_accepted_draft_tokens_total", "Those of them that were right.",
         (double)done->accepted_draft_tokens},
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
        {"polylora_state_pages", "Pages that sequences hold for recurrent states.",
         (double)load->state_pages},
        {"polylora_checkpoints", "Recurrent states in the prefix cache.",
         (double)load->checkpoints},
        {"polylora_adapters", "Names of adapters.", (double)load->adapter_names},
        {"polylora_adapters_stale", "Names that keep an old version, since their files are unfit.",
         (double)catalogue_stale_count(snapshot->serving->catalogue)},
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
    write_figures(page, figures, COUNT_OF(figures), (Label){0});

    write_heading(page, "polylora_answers_total", "counter", "Answers, by how they ended.");
    for (size_t finish = 0; finish < FINISH_KINDS; finish++) {
        write_sample(page, "polylora_answers_total", (Label){"finish", finish_labels[finish]},
                     (Label){0}, (double)done->endings[finish]);
    }
}

static void write_times(FILE *page, const Statistics *done)
{
    const Distribution distributions[] = {
        {"polylora_time_to_first_token_seconds", "From a request to an answer's first token.",
         &done->first_token},
        {"polylora_inter_token_seconds", "Between an answer's tokens.", &done->next_token},
        {"polylora_answer_seconds", "From a request to an answer's last token.",
         &done->whole_answer},
        {"polylora_forward_pass_seconds", "One forward pass.", &done->pass},
        {"polylora_adapter_read_seconds", "Reading an adapter and putting it on the device.",
         &done->adapter_read},
    };

    write_distributions(page, distributions, COUNT_OF(distributions), (Label){0});
}

/* False if there was no memory. */
static bool write_page(FILE *page, const Serving *serving, bool names_adapters)
{
    Snapshot snapshot = {serving, names_adapters};
    bool has_snapshot =
        !failed(loop_observe(serving->loop, take_snapshot, &snapshot)) &&
        !failed(usage_copy(serving->usage_table, &snapshot.accounts, &snapshot.routes));

    if (has_snapshot) {
        write_vllm_metrics(page, &snapshot);
        write_counts(page, &snapshot);
        write_times(page, &snapshot.done);
        write_budget_metrics(page, serving->budgets);
        write_tenant_metrics(page, &snapshot);
    }

    adapter_list_free(&snapshot.adapters);
    buffer_free(&snapshot.accounts);
    buffer_free(&snapshot.routes);
    return has_snapshot && ferror(page) == 0;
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

    bool names_adapters = !failed(request->access) || serving->has_public_adapter_metrics;
    bool is_whole = write_page(page, serving, names_adapters);
    is_whole &= fclose(page) == 0;
    if (is_whole) {
        http_respond(request, MHD_HTTP_OK, "text/plain; version=0.0.4; charset=utf-8",
                     (Text){text, size});
    }
    free(text);
    return is_whole ? success() : out_of_memory("the metrics");
}
