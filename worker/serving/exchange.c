#include "worker/serving/exchange.h"

Status exchange_open(Exchange *exchange, const Model *model, bool keeps_logprobs,
                     void (*wake)(void *context), void *context)
{
    TRY(mailbox_create(exchange->prompts.count, keeps_logprobs, wake, context, &exchange->mailbox));

    GenerationRequest request =
        prompts_request(&exchange->prompts, model, mailbox_post, exchange->mailbox);
    return generation_create(model->engine, &request, &exchange->generation);
}

/* Once adapters do not all fit, even one that is resident may be evicted while a prompt waits. */
static bool may_need_reload(const Engine *engine, const Prompts *prompts)
{
    bool has_adapter = false;

    for (size_t index = 0; index < prompts->count; index++) {
        has_adapter |= prompts->items[index].adapter[0] != '\0';
    }
    if (!has_adapter) {
        return false;
    }

    EngineLoad load = engine_load(engine);
    return load.resident_adapters < load.adapter_names ||
           engine_statistics(engine).adapter_evictions > 0;
}

static Status start_job(Engine *engine, void *argument)
{
    Exchange *exchange = argument;

    exchange->may_need_reload = may_need_reload(engine, &exchange->prompts);
    return generation_start(exchange->generation);
}

Status exchange_start(Exchange *exchange, Loop *loop)
{
    TRY(loop_call(loop, start_job, exchange));

    exchange->loop = loop;
    exchange->unfinished = exchange->prompts.count;
    return success();
}

Status exchange_take(Exchange *exchange, size_t *index, const OutputEvent **event)
{
    *event = NULL;

    while (exchange->next < exchange->prompts.count) {
        *index = exchange->next++;
        TRY(mailbox_take(exchange->mailbox, *index, event));

        if (*event != NULL) {
            exchange->unfinished -= (*event)->finish != FINISH_NONE;
            return success();
        }
    }
    exchange->next = 0;
    return success();
}

static Status cancel_job(Engine *engine, void *generation)
{
    (void)engine;
    generation_cancel(generation);
    return success();
}

void exchange_close(Exchange *exchange)
{
    if (exchange->unfinished > 0) {
        loop_call(exchange->loop, cancel_job, exchange->generation);
    }

    generation_destroy(exchange->generation);
    mailbox_destroy(exchange->mailbox);
    prompts_destroy(&exchange->prompts);
    *exchange = (Exchange){0};
}
