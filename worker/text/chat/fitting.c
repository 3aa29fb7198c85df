#include "worker/text/chat/fitting.h"

#include "common/cancellation.h"
#include "worker/text/chat/call_ids.h"
#include "worker/text/chat/probe.h"
#include "worker/text/chat/reasoning_fitting.h"
#include "worker/text/chat/tool_fitting.h"
#include "worker/text/chat/wording.h"

/* What the next turn needs to know of the last one. */
typedef enum {
    LAST_IS_ORDINARY,
    LAST_IS_INSTRUCTION, /* A system message that was given the user's role. */
    LAST_IS_RESULTS,     /* Tool results that were given the user's role. */
} LastTurn;

typedef struct {
    const Chat *chat;
    Probe probe;
    const CallFormat *format;

    /* The template's call format is unknown, so the worker writes the tools and calls itself. */
    bool overrides_format;

    Turns *turns;
    LastTurn last;
    bool awaits_answer; /* The user has spoken since the assistant's last turn without calls. */
} Fitting;

static bool has_quirk(Fitting *fitting, Quirk quirk)
{
    return probe_finds(&fitting->probe, quirk);
}

/* Whether the worker writes earlier calls into the message's text, in place of the template. */
static bool writes_calls(Fitting *fitting)
{
    return fitting->overrides_format || has_quirk(fitting, DROPS_CALLS);
}

/*
 * Whether the worker writes tool results into a user's turn. A template that knows neither tools
 * nor calls may print any role that it is given. But its model has never seen a turn of the role
 * "tool", and would answer one by making the same call again.
 */
static bool writes_results(Fitting *fitting)
{
    if (!writes_calls(fitting)) {
        return has_quirk(fitting, DROPS_RESULTS);
    }
    return probe_tools(&fitting->probe).place == PLACE_NONE ||
           has_quirk(fitting, DROPS_RESULTS_WITHOUT_CALLS);
}

static const CallFormat *format_of(Fitting *fitting)
{
    if (fitting->format == NULL) {
        const CallFormat *own = probe_tools(&fitting->probe).format;

        fitting->format = own != NULL ? own : &call_formats[0];
    }
    return fitting->format;
}

static json_t *message_at(const Fitting *fitting, size_t index)
{
    return json_array_get(fitting->chat->messages, index);
}

static bool has_role(const json_t *message, const char *role)
{
    return json_field_is(message, "role", role);
}

static json_t *empty_message(const char *role)
{
    return json_pack("{ss ss}", "role", role, "content", "");
}

/* Adds a turn, which takes ownership of the message. `joins` merges the last turn into it. */
static Status add_turn(Fitting *fitting, json_t *message, bool joins)
{
    Turns *turns = fitting->turns;

    fitting->last = LAST_IS_ORDINARY;
    TRY(turns_add(turns, message));
    if (joins) {
        TRY(turn_join(turns_last(turns) - 1, turns_last(turns)));
        turns_remove(turns, turns_count(turns) - 2);
    }
    return success();
}

/* Adds an assistant's turn, which takes ownership of the message and keeps its `tool_calls`. */
static Status add_answer(Fitting *fitting, json_t *message)
{
    const Turn *last = turns_last(fitting->turns);
    bool joins = turn_has_role(last, "assistant") &&
                 json_field(last->message, "tool_calls") == NULL &&
                 has_quirk(fitting, REFUSES_TWO_ANSWERS);

    fitting->awaits_answer =
        (fitting->awaits_answer || joins) && json_field(message, "tool_calls") != NULL;
    return add_turn(fitting, message, joins);
}

/* An answer is empty if it was cut off while reasoning, or if its first token ended it. */
static Status pad_empty_answer(Fitting *fitting)
{
    Turn *turn = turns_last(fitting->turns);

    return turn_text(turn).size == 0 && has_quirk(fitting, REFUSES_EMPTY_ANSWER)
               ? turn_set(turn, "content", json_string(" "))
               : success();
}

/* Adds a turn in the user's role, which takes ownership of the message. */
static Status add_question(Fitting *fitting, json_t *message)
{
    bool follows_user = turn_has_role(turns_last(fitting->turns), "user");
    bool joins = follows_user && (fitting->last == LAST_IS_INSTRUCTION ||
                                  has_quirk(fitting, REFUSES_TWO_QUESTIONS));

    TRY(add_turn(fitting, message, joins));
    fitting->awaits_answer = true;

    Turn *turn = turns_last(fitting->turns);
    return turn_has_role(turn, "user") ? success() : turn_set(turn, "role", json_string("user"));
}

/* Some templates want an answer between calls and the user's next turn, even an empty one. */
static Status close_calls(Fitting *fitting)
{
    const Turn *last = turns_last(fitting->turns);
    bool follows_calls =
        fitting->awaits_answer && (turn_has_role(last, "tool") || turn_has_role(last, "assistant"));

    if (!follows_calls || writes_calls(fitting) ||
        !has_quirk(fitting, REFUSES_QUESTION_AFTER_RESULTS)) {
        return success();
    }
    TRY(add_answer(fitting, empty_message("assistant")));
    return pad_empty_answer(fitting);
}

static Status add_user_message(Fitting *fitting, json_t *message)
{
    TRY(close_calls(fitting));
    TRY(add_question(fitting, json_incref(message)));
    fitting->last = has_role(message, "system") ? LAST_IS_INSTRUCTION : LAST_IS_ORDINARY;
    return success();
}

static Status write_result(Fitting *fitting, const json_t *result)
{
    bool follows_result = fitting->last == LAST_IS_RESULTS;

    TRY(follows_result ? success() : add_question(fitting, empty_message("user")));
    fitting->last = LAST_IS_RESULTS;

    Turn *turn = turns_last(fitting->turns);
    TRY(turn_extend(turn, "\n"));
    return wording_write_result(json_text(json_field(result, "content")), &turn->content);
}

/*
 * Adds a tool's result. `call` is the call that it answers, or NULL. For `place`, see
 * call_id_shorten.
 */
static Status add_result(Fitting *fitting, json_t *result, const json_t *call, size_t place)
{
    if (writes_results(fitting)) {
        return write_result(fitting, result);
    }
    TRY(add_turn(fitting, json_incref(result), false));
    if (writes_calls(fitting)) {
        return success();
    }

    Turn *turn = turns_last(fitting->turns);
    const json_t *id = json_field(result, "tool_call_id");
    json_t *name = json_field(json_field(call, "function"), "name");

    if (json_field(result, "name") == NULL && name != NULL &&
        has_quirk(fitting, REFUSES_NAMELESS_RESULTS)) {
        TRY(turn_set(turn, "name", json_incref(name)));
    }
    return !call_id_is_short(id) && has_quirk(fitting, REFUSES_LONG_IDS)
               ? turn_set(turn, "tool_call_id",
                          call_id_shorten(id != NULL ? id : json_field(call, "id"), place))
               : success();
}

/* An assistant's message with calls, and the results that follow it. */
typedef struct {
    json_t *message;
    json_t *calls;

    /* Once sorted, the list has each call's result or null, and then results that match no call. */
    json_t *results;

    size_t place; /* The number of calls before these in the chat. */
} Exchange;

/* Returns calls [first, end) with ids that the template accepts, or NULL if out of memory. */
static json_t *slice_calls(Fitting *fitting, const Exchange *exchange, size_t first, size_t end)
{
    json_t *calls = json_array();

    for (size_t index = first; index < end; index++) {
        json_t *call = json_array_get(exchange->calls, index);
        const json_t *id = json_field(call, "id");

        if (call_id_is_short(id) || writes_calls(fitting) ||
            !has_quirk(fitting, REFUSES_LONG_IDS)) {
            json_incref(call);
        } else {
            call = json_copy_or_empty(call);
            json_object_put(&call, text_of("id"), call_id_shorten(id, exchange->place + index));
        }
        json_list_append(&calls, call);
    }
    return calls;
}

static Status write_calls(Fitting *fitting, const json_t *calls)
{
    Turn *turn = turns_last(fitting->turns);

    fitting->awaits_answer = false;
    TRY(turn_unset(turn, "tool_calls"));
    TRY(turn_extend(turn, "\n"));
    return wording_write_calls(fitting->chat, calls, format_of(fitting), &turn->content);
}

/* The message's text and reasoning go with the first of its calls. */
static Status add_calls(Fitting *fitting, const Exchange *exchange, size_t first, size_t end)
{
    json_t *calls = slice_calls(fitting, exchange, first, end);
    json_t *message =
        first == 0 ? json_copy_or_empty(exchange->message) : empty_message("assistant");

    json_object_put(&message, text_of("tool_calls"), json_incref(calls));
    Status status = add_answer(fitting, message);

    if (!failed(status) && writes_calls(fitting)) {
        status = write_calls(fitting, calls);
    }
    json_decref(calls);
    return status;
}

static Status add_results(Fitting *fitting, const Exchange *exchange, size_t first, size_t end)
{
    for (size_t index = first; index < smaller(end, json_array_size(exchange->results)); index++) {
        json_t *result = json_array_get(exchange->results, index);

        TRY(json_is_null(result)
                ? success()
                : add_result(fitting, result, json_array_get(exchange->calls, index),
                             exchange->place + index));
    }
    return success();
}

static bool takes_one_call(Fitting *fitting)
{
    return writes_calls(fitting) ? format_of(fitting)->wrappings[0].between == NULL
                                 : has_quirk(fitting, DROPS_PARALLEL_CALLS);
}

/* Where a turn can hold only one call, each call gets a turn, and its result follows it. */
static Status add_exchange(Fitting *fitting, Exchange *exchange)
{
    size_t count = json_array_size(exchange->calls);
    size_t step = count > 1 && takes_one_call(fitting) ? 1 : count;

    if (count > 1 && (step == 1 || writes_calls(fitting) || writes_results(fitting) ||
                      has_quirk(fitting, REFUSES_NAMELESS_RESULTS))) {
        TRY(call_ids_sort_results(exchange->calls, &exchange->results));
    }
    for (size_t first = 0; first < count; first += step) {
        TRY(add_calls(fitting, exchange, first, first + step));
        TRY(add_results(fitting, exchange, first, first + step < count ? first + step : SIZE_MAX));
    }
    return success();
}

/* Moves `next` past the results that follow the message. */
static Status add_message_with_calls(Fitting *fitting, json_t *message, size_t *next, size_t *place)
{
    Exchange exchange = {message, json_field(message, "tool_calls"), json_array(), *place};

    for (; has_role(message_at(fitting, *next), "tool"); (*next)++) {
        json_list_append(&exchange.results, json_incref(message_at(fitting, *next)));
    }
    *place += json_array_size(exchange.calls);

    Status status =
        exchange.results != NULL ? add_exchange(fitting, &exchange) : out_of_memory("a chat");
    json_decref(exchange.results);
    return status;
}

static Status add_message(Fitting *fitting, json_t *message, bool is_continued)
{
    if (has_role(message, "user") ||
        (has_role(message, "system") && has_quirk(fitting, DROPS_LATER_SYSTEM))) {
        return add_user_message(fitting, message);
    }
    if (has_role(message, "tool")) {
        return add_result(fitting, message, NULL, 0);
    }
    if (!has_role(message, "assistant")) {
        return add_turn(fitting, json_incref(message), false);
    }
    TRY(add_answer(fitting, json_incref(message)));
    return is_continued ? success() : pad_empty_answer(fitting);
}

static Status add_conversation(Fitting *fitting, size_t next)
{
    size_t count = json_array_size(fitting->chat->messages);

    for (size_t place = 0; next < count;) {
        json_t *message = message_at(fitting, next++);

        TRY(cancellation_check());
        TRY(has_role(message, "assistant") && json_field(message, "tool_calls") != NULL
                ? add_message_with_calls(fitting, message, &next, &place)
                : add_message(fitting, message,
                              next == count && fitting->chat->continues_final_message));
    }
    return success();
}

/* Starts a new paragraph in the system turn, and points `content` to that turn's text. */
static Status extend_system_turn(Fitting *fitting, Writing **content)
{
    if (turns_count(fitting->turns) == 0) {
        TRY(add_turn(fitting, empty_message("system"), false));
    }
    *content = &turns_last(fitting->turns)->content;
    return turn_extend(turns_last(fitting->turns), "\n\n");
}

/* Documents come last, because users share the cached pages of what comes before them. */
static Status add_tools_and_documents(Fitting *fitting, const Chat *given)
{
    Writing *content = NULL;

    if (json_array_size(given->tools) > 0 && fitting->probe.place == PLACE_NONE) {
        TRY(extend_system_turn(fitting, &content));
        TRY(wording_describe_tools(given, format_of(fitting), content));
    }
    if (given->documents != NULL && has_quirk(fitting, DROPS_DOCUMENTS)) {
        TRY(extend_system_turn(fitting, &content));
        TRY(wording_list_documents(given, content));
    }
    return success();
}

/* Adds the leading system messages, with what the worker writes there, and counts them. */
static Status add_instructions(Fitting *fitting, const Chat *given, size_t *count)
{
    for (*count = 0; has_role(message_at(fitting, *count), "system"); (*count)++) {
        TRY(add_turn(fitting, json_incref(message_at(fitting, *count)),
                     *count > 0 && has_quirk(fitting, DROPS_SECOND_SYSTEM)));
    }
    TRY(add_tools_and_documents(fitting, given));

    if (turns_count(fitting->turns) == 0 || !has_quirk(fitting, DROPS_SYSTEM)) {
        return success();
    }
    fitting->last = LAST_IS_INSTRUCTION;
    return turn_set(turns_last(fitting->turns), "role", json_string("user"));
}

/* Mistral's older templates write the system prompt into the user's turn, but only a final one. */
static Status keep_system_prompt(Fitting *fitting)
{
    Turns *turns = fitting->turns;

    if (!turn_has_role(turns_last(turns), "tool") || !turn_has_role(turns_at(turns, 0), "system") ||
        writes_calls(fitting) || !has_quirk(fitting, DROPS_SYSTEM_AFTER_RESULTS)) {
        return success();
    }
    for (size_t index = turns_count(turns) - 1; index > 0; index--) {
        if (turn_has_role(turns_at(turns, index), "user")) {
            TRY(turn_join(turns_at(turns, 0), turns_at(turns, index)));
            turns_remove(turns, 0);
            break;
        }
    }
    return success();
}

/* HTTP has renamed this role already, but gRPC passes any role on. */
static Status rename_developers(Fitting *fitting, Chat *chat)
{
    json_t *messages = json_array();

    for (size_t index = 0; index < json_array_size(chat->messages); index++) {
        json_t *message = message_at(fitting, index);

        if (has_role(message, "developer") && has_quirk(fitting, DROPS_DEVELOPER)) {
            message = json_copy_or_empty(message);
            json_object_put(&message, text_of("role"), json_string("system"));
        } else {
            json_incref(message);
        }
        json_list_append(&messages, message);
    }
    json_decref(chat->messages);
    chat->messages = messages;
    return messages != NULL ? success() : out_of_memory("a chat");
}

static void choose_tool_place(Fitting *fitting, const ChatRequest *request)
{
    ToolSupport support = probe_tools(&fitting->probe);

    fitting->overrides_format =
        !request->forbids_calls && fitting->format == NULL && support.format == NULL;
    fitting->probe.place = fitting->overrides_format ? PLACE_NONE : support.place;
}

Status chat_fit(const ChatRequest *request, FittedChat *fitted)
{
    const Chat *given = request->chat;
    Chat *chat = &fitted->chat;
    Text source = chat_format_source(text_format_chat(request->format), given->tools != NULL);
    Fitting fitting = {chat,
                       {request->format, given->variables, PLACE_NONE},
                       call_format_settled(source, request->call_format),
                       .turns = &fitted->turns};
    size_t count = 0;

    *fitted = (FittedChat){chat_share(given)};
    if (json_array_size(given->messages) == 0) {
        return success(); /* chat_write refuses a chat without messages. */
    }
    if (json_array_size(given->tools) > 0) {
        choose_tool_place(&fitting, request);
        fitted->call_format = format_of(&fitting);
    }
    TRY(rename_developers(&fitting, chat));
    TRY(reasoning_fit_effort(source, chat));
    if (json_array_size(given->tools) > 0) {
        TRY(tools_fit(&fitting.probe, chat));
        TRY(tool_place_apply(fitting.probe.place, chat));
    }

    TRY(add_instructions(&fitting, given, &count));
    TRY(add_conversation(&fitting, count));
    TRY(keep_system_prompt(&fitting));
    TRY(reasoning_fit_turns(&fitting.probe, source, &fitted->turns));
    TRY(fitting.probe.status);

    json_decref(chat->messages);
    return turns_finish(&fitted->turns, &chat->messages, &chat->own_content);
}

void fitted_chat_free(FittedChat *fitted)
{
    chat_free(&fitted->chat);
    turns_free(&fitted->turns);
}
