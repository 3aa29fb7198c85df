/* The driver: it runs a request of any dialect, and sends its answers whole or as a stream. */
#include "worker/http/completion.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/system.h"
#include "worker/http/routes.h"
#include "worker/http/server/meter.h"
#include "worker/http/server/stream.h"

enum {
    MAX_HELD_LOGPROBS = 1 << 20, /* Each is some hundred bytes until the response is sent. */
    LOGPROBS_PER_CHUNK = 64,     /* Their JSON takes about 60 KiB while it is built. */
};

static void destroy(void *argument)
{
    Completion *completion = argument;

    for (size_t index = 0;
         completion->choices != NULL && index < completion->exchange.prompts.count; index++) {
        buffer_free(&completion->choices[index].text);
        buffer_free(&completion->choices[index].sampled);
        buffer_free(&completion->choices[index].scores);
        buffer_free(&completion->choices[index].experts);
        id_list_free(&completion->choices[index].tokens);
        offsets_free(&completion->choices[index].offsets);
    }
    exchange_close(&completion->exchange);
    parameters_free(&completion->parameters);
    json_decref(completion->body);
    buffer_free(&completion->chunk_start);
    buffer_free(&completion->events);
    tracked_free(completion->choices);
    free(completion);
}

static Status read_parameters(Completion *completion)
{
    const Serving *serving = completion->serving;
    Parameters *parameters = &completion->parameters;
    Prompt *common = &parameters->common;

    parameters->long_numbers = completion->request->long_numbers;
    parameters->returns_experts_by_default = serving->returns_routed_experts;
    TRY(http_certificate(completion->request, &parameters->certificate));
    TRY(completion->dialect->read_parameters(completion->body, parameters));
    common->adapter = parameters->model != NULL ? adapter_of_model(serving, parameters->model) : "";
    common->top_count = smaller(common->top_count, serving_engine_info(serving)->limits.vocab_size);
    return success();
}

/* How many logprobs the response has for prompts, over all choices. */
static size_t count_prompt_logprobs(const Completion *completion)
{
    const Parameters *parameters = &completion->parameters;
    const Prompts *prompts = &completion->exchange.prompts;
    size_t lists = completion->dialect->repeats_prompt ? prompts->count : 1;
    size_t per_token = 0;
    size_t count = 0;

    if (parameters->echoes && parameters->common.wants_logprobs) {
        per_token += 1 + parameters->common.top_count;
    }
    if (parameters->wants_prompt_logprobs) {
        per_token += 1 + parameters->prompt_top_count;
    }
    for (size_t index = 0; index < lists; index++) {
        count += prompts->items[index].token_count * per_token;
    }
    return count;
}

/* A prompt's logprobs go out all at once, so streaming them saves no memory. */
static Status check_prompt_logprobs(const Completion *completion)
{
    size_t count = count_prompt_logprobs(completion);
    const char *name =
        completion->parameters.wants_prompt_logprobs ? "prompt_logprobs" : "logprobs";

    if (count > MAX_HELD_LOGPROBS) {
        return status_about(name, failure(STATUS_INVALID_ARGUMENT,
                                          "'%s' asks for %zu logprobs of prompts, and the limit is "
                                          "%d in one response; send fewer prompts, or use gRPC",
                                          name, count, MAX_HELD_LOGPROBS));
    }
    return success();
}

static Status read_prompts(void *argument, Prompts *prompts)
{
    Completion *completion = argument;
    const Serving *serving = completion->serving;
    TextFormat *format = NULL;

    TRY(exchange_find_format(serving, completion->parameters.common.adapter, &format));

    Status status = text_format_require_tokenizer(format);
    if (!failed(status)) {
        status = completion->dialect->read_prompts(completion->body, &completion->parameters,
                                                   serving->model, format, prompts);
    }
    text_format_release(format);

    TRY(status_of_input(status));
    TRY(check_prompt_logprobs(completion));
    return prompts_charge_generation(prompts, serving->model);
}

/* One choice that fails ends them all: OpenAI has no way to say it of one. */
static Status accept_event(Completion *completion, size_t index, const OutputEvent *event)
{
    ChoiceState *choice = &completion->choices[index];
    const Reply *reply = exchange_reply(&completion->exchange, index);

    TRY(event->status);
    TRY(buffer_append(&choice->text, event->text.data, event->text.size));
    TRY(buffer_append(&choice->sampled, event->sampled.data, event->sampled.size));
    TRY(buffer_append(&choice->scores, event->scores.data, event->scores.size));
    if (event->experts.size > 0) {
        TRY(buffer_append(&choice->experts, event->experts.data, event->experts.size));
    }
    if (completion->parameters.returns_token_ids) {
        TRY(id_list_extend(&choice->tokens, event->tokens.items, event->tokens.count));
    }
    choice->token_count += event->tokens.count;
    choice->cached_tokens = event->cached_tokens;
    choice->finish = event->finish;
    choice->stop = event->stop;
    choice->has_delta |= event->text.size > 0 || event->sampled.size > 0 ||
                         choice->tokens.count > 0 || event->finish != FINISH_NONE ||
                         (reply != NULL && reply_has_delta(reply));

    completion->generated_tokens += event->tokens.count;
    return success();
}

static Status take_delta(Completion *completion)
{
    const OutputEvent *event = NULL;
    size_t index = 0;

    for (;;) {
        TRY(exchange_take(&completion->exchange, &index, &event));
        if (event == NULL) {
            return success();
        }
        TRY(accept_event(completion, index, event));
    }
}

Status completion_receive(Completion *completion)
{
    if (!mailbox_has_backlog(completion->exchange.mailbox)) {
        memory_account_settle(&completion->request->memory);
        completion->stand_in_tracker = memory_tracker_current();
        TRY(connection_wait(completion->request->connection));
        TRY(completion->stand_in_status);
    }
    return take_delta(completion);
}

/* Whether a token is so little work to send that the shared output thread may do it. */
static bool is_light(const Completion *completion)
{
    const Parameters *parameters = &completion->parameters;

    return !parameters->common.wants_logprobs && !parameters->wants_prompt_logprobs &&
           !parameters->echoes && !parameters->returns_token_ids &&
           !parameters->common.experts.is_wanted;
}

static Status pass_delta_on(Completion *completion)
{
    TRY(take_delta(completion));
    return completion->parameters.streams && completion->exchange.unfinished > 0
               ? completion_send_delta(completion)
               : success();
}

/* Runs on the output thread. Returns false if the connection's thread is needed after all. */
static bool stand_in(void *argument)
{
    Completion *completion = argument;

    if (!completion->allows_stand_in) {
        return false;
    }

    memory_tracker_set(completion->stand_in_tracker);
    completion->stand_in_status = pass_delta_on(completion);
    memory_tracker_set(NULL);

    return !failed(completion->stand_in_status) && completion->exchange.unfinished > 0 &&
           !mailbox_has_backlog(completion->exchange.mailbox) &&
           stream_is_flushed(completion->request);
}

static void wake(void *argument)
{
    Completion *completion = argument;

    connection_wake(completion->request->connection, stand_in, completion);
}

static Status start(Completion *completion)
{
    Exchange *exchange = &completion->exchange;

    /* Before anything can fail, so that a refusal is counted for the adapter too. */
    record_name_adapter(&completion->request->record,
                        json_text(json_field(completion->body, "model")).data);
    TRY(engine_check_admission(completion->serving->model->engine));
    TRY(read_parameters(completion));

    Caller caller = {read_prompts, completion, &completion->request->record, wake, completion};
    TRY(exchange_start(exchange, completion->serving, &caller));

    snprintf(completion->id, sizeof completion->id, "%s%016" PRIx64 "%016" PRIx64,
             completion->dialect->id_prefix, system_random(), system_random());
    completion->created = time(NULL);
    completion->unsent_endings = exchange->prompts.count;

    completion->choices = tracked_calloc(exchange->prompts.count, sizeof *completion->choices);
    if (completion->choices == NULL) {
        return out_of_memory("the choices");
    }

    if (completion->parameters.streams) {
        size_t per_token = 1 + completion->parameters.common.top_count;
        mailbox_limit_logprobs(exchange->mailbox, divide_up(LOGPROBS_PER_CHUNK, per_token));
    }
    memory_account_begin_answers(&completion->request->memory, exchange->prompts.count);
    return success();
}

static Status run_stream(void *argument)
{
    Completion *completion = argument;

    completion->allows_stand_in = is_light(completion);
    return completion_stream(completion);
}

/* On success the stream owns the completion. */
static Status respond_with_stream(Completion *completion)
{
    /* Once the 200 has gone out, no gateway can take the request to another worker. */
    if (completion->exchange.may_need_reload) {
        TRY(completion_receive(completion));
    }
    http_respond_with_stream(completion->request, EVENT_STREAM,
                             (HttpStream){run_stream, destroy, completion});
    return success();
}

static Status respond_at_the_end(Completion *completion)
{
    const Parameters *parameters = &completion->parameters;
    size_t logprobs_per_token = parameters->common.wants_logprobs + parameters->common.top_count;
    size_t for_prompts = count_prompt_logprobs(completion);

    completion->allows_stand_in = is_light(completion);
    while (completion->exchange.unfinished > 0) {
        TRY(completion_receive(completion));
        if (for_prompts + completion->generated_tokens * logprobs_per_token > MAX_HELD_LOGPROBS) {
            return status_about(
                "logprobs",
                failure(STATUS_INVALID_ARGUMENT,
                        "'logprobs' has passed the limit of %d in one response; use 'stream'",
                        MAX_HELD_LOGPROBS));
        }
    }

    Buffer body = {0};
    Status written = completion->dialect->append_whole(completion, &body);
    return respond_with_body(completion->request, MHD_HTTP_OK, written, &body);
}

static Status complete(const Dialect *dialect, const Serving *serving, HttpRequest *request,
                       json_t *body)
{
    Completion *completion = malloc(sizeof *completion);
    if (completion == NULL) {
        return out_of_memory("a request");
    }

    *completion = (Completion){dialect, serving, request, json_incref(body)};
    meter_start(request);
    Status status = start(completion);
    bool streams = completion->parameters.streams;

    if (!failed(status)) {
        status = streams ? respond_with_stream(completion) : respond_at_the_end(completion);
    }
    status = meter_stop(status);
    if (failed(status) || !streams) {
        destroy(completion);
    }
    return status;
}

Status route_completions(const Serving *serving, HttpRequest *request, json_t *body)
{
    return complete(&text_dialect, serving, request, body);
}

Status route_chat_completions(const Serving *serving, HttpRequest *request, json_t *body)
{
    return complete(&chat_dialect, serving, request, body);
}

Status route_responses(const Serving *serving, HttpRequest *request, json_t *body)
{
    return complete(&responses_dialect, serving, request, body);
}

Status route_messages(const Serving *serving, HttpRequest *request, json_t *body)
{
    return complete(&anthropic_dialect, serving, request, body);
}
