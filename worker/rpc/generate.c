/* Generate. The engine's thread posts to a mailbox, and the call's thread sends from it. */
#include "worker/rpc/chat.h"
#include "worker/rpc/logprobs.h"
#include "worker/rpc/methods.h"
#include "worker/rpc/wire.h"
#include "worker/serving/exchange.h"

_Static_assert((int)FINISH_ERROR == (int)WIRE__GENERATE_RESPONSE__FINISH__FINISH_ERROR,
               "Finish has the proto's numbers");

static Status add_input(const Model *model, const Wire__Prompt *wire, Prompt *prompt,
                        const ChatFormat *format, Prompts *prompts)
{
    if (wire->input_case == WIRE__PROMPT__INPUT_TEXT) {
        Text text = text_from_wire(wire->text);
        return prompts_add(prompts, model, prompt, &text);
    }
    if (wire->input_case == WIRE__PROMPT__INPUT_TOKENS) {
        prompt->tokens = wire->tokens->ids;
        prompt->token_count = wire->tokens->n_ids;
        return prompts_add(prompts, model, prompt, NULL);
    }
    if (wire->input_case != WIRE__PROMPT__INPUT_CHAT) {
        return failure(STATUS_INVALID_ARGUMENT, "it has no 'text', 'tokens' or 'chat'");
    }

    Chat chat = {0};
    Status status = chat_from_wire(wire->chat, &chat);
    if (!failed(status)) {
        status = prompts_add_chat(prompts, model, prompt, &chat, format);
    }
    chat_free(&chat);
    return status;
}

static Status add_prompt(const Serving *serving, const Wire__Prompt *wire, Prompts *prompts)
{
    char adapter[MAX_ADAPTER_NAME + 1];
    ChatFormat *format = NULL;
    Prompt prompt = {
        .adapter = adapter,
        .priority = wire->priority,
        .sampling = sampling_from_wire(wire->sampling),
        .penalties = {wire->presence_penalty, wire->frequency_penalty, wire->repetition_penalty},
        .max_tokens = wire->max_tokens,
        .ignore_end_tokens = wire->ignore_eos,
        .scores_prompt = wire->scoring_case == WIRE__PROMPT__SCORING_PROMPT_LOGPROBS,
        .prompt_top_count = wire->prompt_logprobs,
        .is_prompt_only = wire->prompt_only,
    };
    TRY(string_from_wire(wire->adapter, "adapter", MAX_ADAPTER_NAME, adapter));
    TRY(catalogue_find(serving->catalogue, adapter, &format));

    Status status = add_input(serving->model, wire, &prompt, format, prompts);
    chat_format_release(format);

    for (size_t index = 0; index < wire->n_stop && !failed(status); index++) {
        status = prompts_add_stop(prompts, text_from_wire(wire->stop[index]));
    }
    return status;
}

static Status send_event(Call *call, const Exchange *exchange, size_t index,
                         const OutputEvent *event)
{
    Wire__GenerateResponse response = WIRE__GENERATE_RESPONSE__INIT;

    TRY(logprobs_send_for_prompt(call, index, &exchange->prompts.items[index], &event->scores));
    if (event->tokens.count == 0 && event->finish == FINISH_NONE) {
        return success();
    }

    response.index = (uint32_t)index;
    response.n_tokens = event->tokens.count;
    response.tokens = event->tokens.items;
    response.text = text_to_wire(text_of_buffer(&event->text));

    if (event->finish != FINISH_NONE) {
        response.finish = (Wire__GenerateResponse__Finish)event->finish;
        response.prompt_tokens = (uint32_t)exchange->prompts.items[index].token_count;
        response.cached_tokens = (uint32_t)event->cached_tokens;
        response.code = (int32_t)event->status.code;
        response.message = string_to_wire(event->status.message);
    }
    return call_send(call, &response.base);
}

static Status send_news(Call *call, Exchange *exchange)
{
    const OutputEvent *event = NULL;
    size_t index = 0;

    for (;;) {
        TRY(exchange_take(exchange, &index, &event));
        if (event == NULL) {
            return success();
        }
        TRY(send_event(call, exchange, index, event));
    }
}

static void wake(void *call)
{
    call_wake(call);
}

static Status generate(const Serving *serving, Call *call, const Wire__GenerateRequest *request,
                       Exchange *exchange)
{
    TRY(engine_check_admission(serving->model->engine));
    TRY(prompts_create(serving->model, request->n_prompts, &exchange->prompts));
    for (size_t index = 0; index < request->n_prompts; index++) {
        TRY(status_of_prompt(index,
                             add_prompt(serving, request->prompts[index], &exchange->prompts)));
    }
    TRY(exchange_open(exchange, serving->model, false, wake, call));
    TRY(exchange_start(exchange, serving->loop));

    while (exchange->unfinished > 0) {
        TRY(call_wait(call));
        TRY(send_news(call, exchange));
    }
    return success();
}

Status handle_generate(const Serving *serving, Call *call, const void *request)
{
    Exchange exchange = {0};
    Status status = generate(serving, call, request, &exchange);

    exchange_close(&exchange);
    return status;
}
