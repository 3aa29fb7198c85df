#include "worker/serving/exchange.h"

#include <stdlib.h>

#include "common/memory_tracker.h"

enum {
    START_ATTEMPTS = 16
};

Status exchange_find_format(const Serving *serving, const char *adapter, TextFormat **format)
{
    MemoryTracker *tracker = memory_tracker_set(NULL);
    Status status = catalogue_find(serving->catalogue, adapter, format);

    memory_tracker_set(tracker);
    return status;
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

/*
 * Tokens that were made for one version of an adapter must not reach the next one's weights, and
 * neither must a prompt that demands its version.
 */
static bool has_stale_prompt(const Exchange *exchange)
{
    const Prompts *prompts = &exchange->prompts;
    bool is_stale = false;

    for (size_t index = 0; index < prompts->count && !is_stale; index++) {
        NamedVersion current =
            catalogue_version(exchange->serving->catalogue, prompts->items[index].adapter);
        bool has_other_head = output_has_values(prompts->items[index].readout.kind) &&
                              current.label_count != prompts->adapter_label_count;

        is_stale = current.format != NULL &&
                   (current.format != prompts->storage[index].format || has_other_head ||
                    (exchange->references != NULL &&
                     !reference_accepts(&exchange->references[index], &current.fingerprint)));
        text_format_release(current.format);
    }
    return is_stale;
}

/* The engine knows only names, so each NAME@FINGERPRINT is cut down to its name. */
static Status take_references(Exchange *exchange)
{
    Prompt *prompts = exchange->prompts.items;
    const char *previous = "";

    for (size_t index = 0; index < exchange->prompts.count; index++) {
        const char *text = prompts[index].adapter;

        if (fingerprint_suffix(text) != NULL) {
            if (exchange->references == NULL) {
                exchange->references = calloc(exchange->prompts.count, sizeof(AdapterReference));
            }
            if (exchange->references == NULL) {
                return out_of_memory("the prompts");
            }

            AdapterReference *reference = &exchange->references[index];
            *reference = strcmp(text, previous) == 0
                             ? reference[-1]
                             : catalogue_parse(exchange->serving->catalogue, text);
            prompts[index].adapter = reference->name;
        }
        previous = text;
    }
    return success();
}

static Status start_job(Engine *engine, void *argument)
{
    Exchange *exchange = argument;

    if (has_stale_prompt(exchange)) {
        return failure(STATUS_ABORTED, "the adapter was replaced while the prompt was read");
    }
    exchange->may_need_reload = may_need_reload(engine, &exchange->prompts);
    return generation_start(exchange->generation);
}

static Status start_replies(Exchange *exchange)
{
    const Prompts *prompts = &exchange->prompts;

    for (size_t index = 0; index < prompts->count; index++) {
        if (!prompt_is_parsed(&prompts->items[index])) {
            continue;
        }
        if (exchange->replies == NULL) {
            exchange->replies = calloc(prompts->count, sizeof *exchange->replies);
        }
        if (exchange->replies == NULL) {
            return out_of_memory("the answers");
        }
        exchange->replies[index].syntax = prompts->items[index].syntax;
    }
    return success();
}

static bool any_wants_logprobs(const Prompts *prompts)
{
    for (size_t index = 0; index < prompts->count; index++) {
        if (prompts->items[index].wants_logprobs) {
            return true;
        }
    }
    return false;
}

static Status try_to_start(Exchange *exchange, const Serving *serving, const Caller *caller)
{
    Prompts *prompts = &exchange->prompts;

    exchange->serving = serving;
    TRY(caller->read_prompts(caller->request, prompts));
    TRY(take_references(exchange));
    TRY(start_replies(exchange));
    TRY(mailbox_create(prompts->count, any_wants_logprobs(prompts),
                       loop_output_thread(serving->loop), (Recipient){caller->wake, caller->waiter},
                       &exchange->mailbox));

    GenerationRequest request = prompts_request(prompts, mailbox_post, exchange->mailbox);
    TRY(generation_create(serving->model->engine, &request, &exchange->generation));
    TRY(loop_call(serving->loop, start_job, exchange));

    exchange->unfinished = prompts->count;
    exchange->record = caller->record;
    return success();
}

Status exchange_start(Exchange *exchange, const Serving *serving, const Caller *caller)
{
    Status status = try_to_start(exchange, serving, caller);

    for (size_t attempt = 1; status.code == STATUS_ABORTED && attempt < START_ATTEMPTS; attempt++) {
        exchange_close(exchange);
        status = try_to_start(exchange, serving, caller);
    }
    return status.code == STATUS_ABORTED ? status_with_code(STATUS_UNAVAILABLE, status) : status;
}

static Status parse_event(Reply *reply, OutputEvent *event)
{
    TRY(reply_push(reply, text_of_buffer(&event->text), &event->tokens,
                   event->finish != FINISH_NONE));
    event->text.size = 0;

    /* Only a stop string can end an answer there. */
    if (event->finish == FINISH_STOP && reply_is_within_call(reply)) {
        event->finish = FINISH_LENGTH;
    }
    return success();
}

Status exchange_take(Exchange *exchange, size_t *index, const OutputEvent **event)
{
    OutputEvent *taken = NULL;

    *event = NULL;
    while (exchange->next < exchange->prompts.count) {
        *index = exchange->next++;
        TRY(mailbox_take(exchange->mailbox, *index, &taken));

        if (taken != NULL) {
            Reply *reply = exchange_reply(exchange, *index);

            *event = taken;
            exchange->unfinished -= taken->finish != FINISH_NONE;
            record_note_failure(exchange->record, &taken->status);
            return reply != NULL ? parse_event(reply, taken) : success();
        }
    }
    exchange->next = 0;
    return success();
}

Fingerprint exchange_fingerprint(const Exchange *exchange, size_t index)
{
    return fingerprint_of(exchange->prompts.items[index].adapter[0] != '\0'
                              ? generation_adapter_digest(exchange->generation, index)
                              : &exchange->serving->model->digest,
                          exchange->prompts.storage[index].format);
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
        loop_call(exchange->serving->loop, cancel_job, exchange->generation);
    }

    mailbox_destroy(exchange->mailbox);
    for (size_t index = 0; exchange->record != NULL && index < exchange->prompts.count; index++) {
        AnswerUsage usage = generation_usage(exchange->generation, index);

        record_add_answer(exchange->record, exchange->prompts.items[index].adapter, &usage);
    }

    generation_destroy(exchange->generation);
    for (size_t index = 0; exchange->replies != NULL && index < exchange->prompts.count; index++) {
        reply_free(&exchange->replies[index]);
    }
    free(exchange->replies);
    free(exchange->references);
    prompts_destroy(&exchange->prompts);
    *exchange = (Exchange){0};
}
