#include "worker/serving/pooling/pooling.h"

#include "worker/serving/exchange.h"
#include "worker/serving/pooling/inputs.h"

typedef struct {
    const Serving *serving;
    const PoolingRequest *request;
    const PoolingCaller *caller;
    PoolingResults *results;
    Exchange exchange;
} Run;

/* If the adapter is replaced after this, the exchange notices, and has the prompts read again. */
static size_t count_own_labels(Catalogue *catalogue, const char *adapter)
{
    AdapterReference reference = catalogue_parse(catalogue, adapter);
    NamedVersion version = catalogue_version(catalogue, reference.name);

    text_format_release(version.format);
    return version.label_count;
}

static Status read_prompts(void *argument, Prompts *prompts)
{
    const Run *run = argument;
    const Serving *serving = run->serving;
    const PoolingRequest *request = run->request;
    PoolingResults *results = run->results;

    pooling_results_free(results);
    TRY(exchange_find_format(serving, request->settings.adapter, &results->format));

    size_t own_labels = count_own_labels(serving->catalogue, request->settings.adapter);
    size_t base_labels = serving_engine_info(serving)->model.config.label_count;
    PoolingModel model = {serving->model, results->format,
                          own_labels > 0 ? own_labels : base_labels};
    TRY(pooling_results_plan(request, &model, results));

    Status status = pooling_read_inputs(request, &model, prompts);
    TRY(run->caller->adjust_refusal != NULL ? run->caller->adjust_refusal(status) : status);
    prompts->adapter_label_count = own_labels;

    TRY(pooling_results_reserve(request, results));
    return prompts_charge_generation(prompts, serving->model);
}

static Status take_events(Run *run)
{
    const OutputEvent *event = NULL;
    size_t index = 0;

    for (;;) {
        TRY(exchange_take(&run->exchange, &index, &event));
        if (event == NULL) {
            return success();
        }
        TRY(pooling_status_of_input(&run->request->inputs, index, event->status));
        TRY(pooling_results_put(run->request, index, &event->values, run->results));
        run->results->prompt_tokens += run->exchange.prompts.items[index].token_count;
        run->results->cached_tokens += event->cached_tokens;
    }
}

static Status collect(Run *run)
{
    const PoolingCaller *caller = run->caller;

    TRY(engine_check_admission(run->serving->model->engine));
    TRY(exchange_start(&run->exchange, run->serving,
                       &(Caller){read_prompts, run, caller->record, caller->wake, caller->waiter}));
    run->results->fingerprint = exchange_fingerprint(&run->exchange, 0);
    memory_account_begin_answers(caller->memory, run->exchange.prompts.count);

    while (run->exchange.unfinished > 0) {
        memory_account_settle(caller->memory);
        TRY(caller->wait(caller->waiter));
        TRY(take_events(run));
    }
    pooling_results_finish(run->request, run->results);
    return success();
}

Status pooling_run(const Serving *serving, const PoolingRequest *request,
                   const PoolingCaller *caller, PoolingResults *results)
{
    Run run = {serving, request, caller, results};
    Status status = collect(&run);

    exchange_close(&run.exchange);
    return status;
}
