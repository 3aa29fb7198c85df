/*
 * Waking a call's thread for each token costs more than sending the token. So that thread parks,
 * and the output thread sends for it. The output thread hands back whatever would block or take
 * long: a client that is behind, a prompt's scores or experts, and the call's end.
 */
#include "worker/rpc/methods/answers.h"

#include <math.h>

#include "worker/rpc/methods/logprobs.h"
#include "worker/rpc/methods/reply.h"
#include "worker/rpc/methods/routed_experts.h"

_Static_assert((int)FINISH_ERROR == (int)WIRE__GENERATE_RESPONSE__FINISH__FINISH_ERROR,
               "Finish has the proto's numbers");

enum {
    ROUTED_TOKENS_PER_MESSAGE = 256 /* With 8 experts in each of 48 layers, they take 192 KiB. */
};

typedef struct {
    Call *call;
    MemoryAccount *memory;
    pthread_mutex_t mutex;
    bool is_parked; /* If set, the output thread may send, and use the fields below. */

    Exchange exchange;
    const OutputEvent *event; /* Taken, and not yet sent; or NULL. */
    size_t index;             /* Of its prompt. */
    RoutedExperts experts;    /* Those of the event that have not been sent. */
    Status status;            /* Of the output thread's last turn. */
} Answers;

static const ModelConfig *config_of(const Answers *answers)
{
    return &serving_engine_info(answers->exchange.serving)->model.config;
}

static Status take_event(Answers *answers)
{
    TRY(exchange_take(&answers->exchange, &answers->index, &answers->event));
    if (answers->event != NULL) {
        answers->experts = routed_experts_in(&answers->event->experts, config_of(answers));
    }
    return success();
}

static const Prompt *prompt_of_event(const Answers *answers)
{
    return &answers->exchange.prompts.items[answers->index];
}

/* Sends the event's tokens. The response has all else. */
static Status start_sending_tokens(const Answers *answers, Wire__GenerateResponse response)
{
    const Prompt *prompt = prompt_of_event(answers);
    const IdList *tokens = &answers->event->tokens;
    Reply *reply = exchange_reply(&answers->exchange, answers->index);
    Fingerprint fingerprint = exchange_fingerprint(&answers->exchange, answers->index);
    LogprobList logprobs = {0};
    Status status = success();

    response.index = (uint32_t)answers->index;
    response.system_fingerprint = string_to_wire(fingerprint.text);
    response.n_tokens = tokens->count;
    response.tokens = tokens->items;

    if (prompt->wants_logprobs && tokens->count > 0) {
        status = logprob_list_of_answer((const Sampled *)answers->event->sampled.data,
                                        tokens->count, prompt->top_count, &logprobs);
        response.n_logprobs = logprobs.count;
        response.logprobs = logprobs.messages;
    }
    if (!failed(status)) {
        status = reply != NULL ? reply_start_sending(answers->call, reply, &response)
                               : call_start_sending(answers->call, &response.base);
    }
    logprob_list_free(&logprobs);
    return status;
}

static bool has_too_many_experts(const Answers *answers)
{
    return answers->experts.token_count > ROUTED_TOKENS_PER_MESSAGE;
}

/* Sends the event's first experts by themselves, until the rest fit the message of its tokens. */
static Status send_first_experts(Answers *answers)
{
    while (has_too_many_experts(answers)) {
        Wire__GenerateResponse response = WIRE__GENERATE_RESPONSE__INIT;
        Wire__RoutedExperts experts = routed_experts_to_wire(
            routed_experts_before(answers->experts, ROUTED_TOKENS_PER_MESSAGE), config_of(answers));

        response.index = (uint32_t)answers->index;
        response.routed_experts = &experts;
        TRY(call_send(answers->call, &response.base));
        answers->experts = routed_experts_after(answers->experts, ROUTED_TOKENS_PER_MESSAGE);
    }
    return success();
}

/* All of the event but its scores and its first experts. */
static Status start_sending_event(Answers *answers)
{
    Wire__GenerateResponse response = WIRE__GENERATE_RESPONSE__INIT;
    Wire__RoutedExperts experts = routed_experts_to_wire(answers->experts, config_of(answers));
    const OutputEvent *event = answers->event;
    Status status = success();

    response.routed_experts = prompt_of_event(answers)->experts.is_wanted ? &experts : NULL;
    response.text = text_to_wire(text_of_buffer(&event->text));
    if (event->finish != FINISH_NONE) {
        response.finish = (Wire__GenerateResponse__Finish)event->finish;
        response.prompt_tokens = (uint32_t)prompt_of_event(answers)->token_count;
        response.cached_tokens = (uint32_t)event->cached_tokens;
        response.stop_string = text_to_wire(event->stop);
        response.code = (int32_t)event->status.code;
        response.message = string_to_wire(event->status.message);
    }

    if (event->tokens.count > 0 || experts.tokens > 0 || event->finish != FINISH_NONE) {
        status = start_sending_tokens(answers, response);
    }
    answers->event = NULL;
    return status;
}

/* Runs on the output thread. */
static Status send_without_waiting(Answers *answers, bool *has_sent_all)
{
    relay_gather(answers->call->relay);

    while (!atomic_load(&answers->call->is_sending)) {
        TRY(take_event(answers));
        if (answers->event == NULL || answers->event->scores.size > 0 ||
            has_too_many_experts(answers) || mailbox_has_backlog(answers->exchange.mailbox)) {
            *has_sent_all =
                answers->event == NULL && !mailbox_has_backlog(answers->exchange.mailbox);
            break;
        }
        TRY(start_sending_event(answers));
    }
    return success();
}

static void hear_delta(void *context)
{
    Answers *answers = context;
    bool has_sent_all = false;

    pthread_mutex_lock(&answers->mutex);
    if (answers->is_parked) {
        memory_account_start(answers->memory);
        answers->status = send_without_waiting(answers, &has_sent_all);
        memory_tracker_set(NULL);
        answers->is_parked = has_sent_all && answers->exchange.unfinished > 0;
    }
    if (!answers->is_parked) {
        call_wake(answers->call);
    }
    pthread_mutex_unlock(&answers->mutex);
}

static void set_parked(Answers *answers, bool is_parked)
{
    pthread_mutex_lock(&answers->mutex);
    answers->is_parked = is_parked;
    pthread_mutex_unlock(&answers->mutex);
}

/*
 * Runs on the call's thread. A round takes each prompt's delta once, and the output thread may
 * already have begun this one.
 */
static Status finish_round(Answers *answers)
{
    for (;;) {
        TRY(call_finish_sending(answers->call));
        if (answers->event == NULL) {
            TRY(take_event(answers));
        }
        if (answers->event == NULL) {
            return success();
        }

        TRY(logprobs_send_for_prompt(answers->call, answers->index, prompt_of_event(answers),
                                     &answers->event->scores));
        TRY(send_first_experts(answers));
        TRY(start_sending_event(answers));
    }
}

static Status await_delta(Answers *answers)
{
    memory_account_settle(answers->memory);

    set_parked(answers, true);
    Status status = call_wait(answers->call, INFINITY);
    set_parked(answers, false);

    return failed(status) ? status : answers->status;
}

static Status stream(Answers *answers, const Serving *serving, const Caller *caller)
{
    TRY(exchange_start(&answers->exchange, serving, caller));
    memory_account_begin_answers(answers->memory, answers->exchange.prompts.count);

    while (answers->exchange.unfinished > 0) {
        TRY(mailbox_has_backlog(answers->exchange.mailbox) ? success() : await_delta(answers));

        /* A second round finds new deltas of the prompts that the first had already passed. */
        TRY(finish_round(answers));
        TRY(finish_round(answers));
    }
    return success();
}

Status answers_stream(const Serving *serving, Call *call, Caller caller)
{
    MemoryAccount memory;
    Answers answers = {call, &memory, PTHREAD_MUTEX_INITIALIZER};

    caller.wake = hear_delta;
    caller.waiter = &answers;
    charge_start_account(&memory, &call->bill);
    Status status = memory_account_stop(stream(&answers, serving, &caller));

    exchange_close(&answers.exchange);
    memory_account_close(&memory);
    pthread_mutex_destroy(&answers.mutex);
    return status;
}
