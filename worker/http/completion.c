/* /v1/completions and /v1/chat/completions. */
#include "worker/http/completion.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

#include "common/system.h"
#include "worker/http/inputs.h"
#include "worker/http/routes.h"

enum {
    MAX_HELD_LOGPROBS = 1 << 20 /* Each is some hundred bytes until the response is sent. */
};

static void destroy(void *argument)
{
    Completion *completion = argument;

    for (size_t index = 0;
         completion->choices != NULL && index < completion->exchange.prompts.count; index++) {
        buffer_free(&completion->choices[index].text);
        buffer_free(&completion->choices[index].sampled);
        buffer_free(&completion->choices[index].scores);
    }
    exchange_close(&completion->exchange);
    parameters_free(&completion->parameters);
    json_decref(completion->body);
    free(completion->choices);
    free(completion);
}

static Status read_request(Completion *completion)
{
    const Serving *serving = completion->serving;
    Parameters *parameters = &completion->parameters;
    Prompt *common = &parameters->common;
    ChatFormat *format = NULL;

    TRY(parameters_read(completion->body, parameters));
    TRY(model_require_tokenizer(serving->model));
    common->adapter = parameters->model != NULL ? adapter_of_model(serving, parameters->model) : "";
    common->top_count = smaller(common->top_count, serving_engine_info(serving)->limits.vocab_size);
    TRY(catalogue_find(serving->catalogue, common->adapter, &format));

    Status status = inputs_read(completion->body, parameters, serving->model, format,
                                &completion->exchange.prompts);
    chat_format_release(format);

    /* What is too large now will be too large later, and a 429 would invite a retry. */
    return status.code == STATUS_RESOURCE_EXHAUSTED
               ? status_with_code(STATUS_INVALID_ARGUMENT, status)
               : status;
}

/* How many logprobs the response has for prompts, over all choices. */
static size_t count_prompt_logprobs(const Completion *completion)
{
    const Parameters *parameters = &completion->parameters;
    const Prompts *prompts = &completion->exchange.prompts;
    size_t per_token = 0;
    size_t count = 0;

    if (parameters->echoes && parameters->wants_logprobs) {
        per_token += 1 + parameters->common.top_count;
    }
    if (parameters->wants_prompt_logprobs) {
        per_token += 1 + parameters->prompt_top_count;
    }
    for (size_t index = 0; index < (parameters->is_chat ? 1 : prompts->count); index++) {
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

static Status start(Completion *completion)
{
    Exchange *exchange = &completion->exchange;

    TRY(engine_check_admission(completion->serving->model->engine));
    TRY(read_request(completion));
    TRY(check_prompt_logprobs(completion));
    snprintf(completion->id, sizeof completion->id, "%scmpl-%016" PRIx64 "%016" PRIx64,
             completion->parameters.is_chat ? "chat" : "", system_random(), system_random());
    completion->created = time(NULL);
    completion->unsent_endings = exchange->prompts.count;

    completion->choices = calloc(exchange->prompts.count, sizeof *completion->choices);
    if (completion->choices == NULL) {
        return out_of_memory("the choices");
    }

    TRY(http_expect_wakes(completion->request));
    TRY(exchange_open(exchange, completion->serving->model, completion->parameters.wants_logprobs,
                      http_wake, completion->request));
    return exchange_start(exchange, completion->serving->loop);
}

/* One choice that fails ends them all: OpenAI has no way to say it of one. */
static Status accept_event(Completion *completion, size_t index, const OutputEvent *event)
{
    ChoiceState *choice = &completion->choices[index];

    TRY(event->status);
    TRY(buffer_append(&choice->text, event->text.data, event->text.size));
    TRY(buffer_append(&choice->sampled, event->sampled.data, event->sampled.size));
    TRY(buffer_append(&choice->scores, event->scores.data, event->scores.size));
    choice->finish = event->finish;

    completion->generated_tokens += event->tokens.count;
    if (event->finish != FINISH_NONE && index % completion->parameters.choices == 0) {
        completion->cached_tokens += event->cached_tokens;
    }
    return success();
}

static Status append_event(Buffer *events, json_t *value)
{
    size_t size = events->size;
    Status opened = buffer_append(events, "data: ", strlen("data: "));
    Status status = append_json(events, value);

    if (failed(opened) || failed(status) || failed(buffer_append(events, "\n\n", 2))) {
        events->size = size;
        return out_of_memory("a response");
    }
    return success();
}

static bool awaits_scores(const Completion *completion, size_t index)
{
    size_t first = completion_first_choice(completion, index);
    const Prompt *prompt = &completion->exchange.prompts.items[first];
    size_t scored = completion->choices[first].scores.size / sizeof(Sampled);

    return prompt->scores_prompt && scored + 1 < prompt->token_count;
}

static Status append_chunk(Completion *completion, size_t index, Buffer *events)
{
    const ChoiceState *choice = &completion->choices[index];
    bool has_news =
        choice->text.size > 0 || choice->sampled.size > 0 || choice->finish != FINISH_NONE;

    if (!has_news || awaits_scores(completion, index)) {
        return success();
    }

    completion->unsent_endings -= choice->finish != FINISH_NONE;
    json_t *choices = json_pack("[o]", completion_choice(completion, index));
    return append_event(events,
                        completion_object(completion, choices, completion->unsent_endings == 0));
}

/* A choice's first chunk has its prompt's scores, so new scores may release all of its choices. */
static Status append_chunks(Completion *completion, size_t index, const OutputEvent *event,
                            Buffer *events)
{
    size_t end = index + (event->scores.size > 0 ? completion->parameters.choices : 1);

    for (; index < end; index++) {
        TRY(append_chunk(completion, index, events));
    }
    return success();
}

/* Waits for news. With `events`, it becomes chunks there. */
static Status receive(Completion *completion, Buffer *events)
{
    const OutputEvent *event = NULL;
    size_t index = 0;

    TRY(http_wait(completion->request));
    for (;;) {
        TRY(exchange_take(&completion->exchange, &index, &event));
        if (event == NULL) {
            return success();
        }

        TRY(accept_event(completion, index, event));
        if (events != NULL) {
            TRY(append_chunks(completion, index, event, events));
        }
    }
}

static Status end_stream(Completion *completion, Status status, Buffer *events)
{
    static const char done[] = "data: [DONE]\n\n";

    if (failed(status)) {
        TRY(append_event(events, error_object(http_code_of(status), status)));
    } else if (completion->parameters.includes_usage) {
        TRY(append_event(events, completion_object(completion, json_array(), true)));
    }
    completion->has_ended = true;
    return buffer_append(events, done, strlen(done));
}

static Status produce_events(void *argument, Buffer *events)
{
    Completion *completion = argument;

    while (events->size == 0 && !completion->has_ended) {
        Status status = receive(completion, events);

        if (failed(status) || completion->exchange.unfinished == 0) {
            return end_stream(completion, status, events);
        }
    }
    return success();
}

static Status respond_at_the_end(Completion *completion)
{
    const Parameters *parameters = &completion->parameters;
    size_t logprobs_per_token = parameters->wants_logprobs + parameters->common.top_count;
    size_t for_prompts = count_prompt_logprobs(completion);

    while (completion->exchange.unfinished > 0) {
        TRY(receive(completion, NULL));
        if (for_prompts + completion->generated_tokens * logprobs_per_token > MAX_HELD_LOGPROBS) {
            return status_about(
                "logprobs",
                failure(STATUS_INVALID_ARGUMENT,
                        "'logprobs' has passed the limit of %d in one response; use 'stream'",
                        MAX_HELD_LOGPROBS));
        }
    }

    json_t *choices = json_array();
    for (size_t index = 0; index < completion->exchange.prompts.count; index++) {
        json_list_append(&choices, completion_choice(completion, index));
    }
    return respond_with_json(completion->request, completion_object(completion, choices, true));
}

static Status complete(const Serving *serving, HttpRequest *request, json_t *body, bool is_chat)
{
    Completion *completion = malloc(sizeof *completion);
    if (completion == NULL) {
        return out_of_memory("a request");
    }

    *completion = (Completion){serving, request, json_incref(body), {is_chat}};
    Status status = start(completion);

    if (!failed(status) && completion->parameters.streams) {
        http_respond_with_events(request, (HttpStream){produce_events, destroy, completion});
        return success();
    }
    if (!failed(status)) {
        status = respond_at_the_end(completion);
    }
    destroy(completion);
    return status;
}

Status route_completions(const Serving *serving, HttpRequest *request, json_t *body)
{
    return complete(serving, request, body, false);
}

Status route_chat_completions(const Serving *serving, HttpRequest *request, json_t *body)
{
    return complete(serving, request, body, true);
}
