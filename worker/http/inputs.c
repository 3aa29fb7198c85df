#include "worker/http/inputs.h"

#include <string.h>

#define PROMPT_KINDS "a string, a list of token ids, or a list of either"

static Status add_other_choices(const Parameters *parameters, const Model *model, Prompts *prompts)
{
    TRY(prompt_check(model->engine, &prompts->items[prompts->count - 1]));
    for (size_t choice = 1; choice < parameters->choices; choice++) {
        prompts_add_choice(prompts);
    }
    return success();
}

static Status add_prompt(const json_t *body, const json_t *given, PromptInput input,
                         const Model *model, Prompts *prompts)
{
    if (json_is_string(given)) {
        Text text = json_text(given);
        input.text = &text;
        return prompts_add(prompts, model, &input);
    }

    Prompt prompt = *input.settings;
    IdList tokens = {0};
    Status status = read_ids(body, "prompt", given, PROMPT_KINDS, &tokens);

    if (!failed(status)) {
        prompt.tokens = tokens.items;
        prompt.token_count = tokens.count;
        input.settings = &prompt;
        status = prompts_add(prompts, model, &input);
    }
    id_list_free(&tokens);
    return status;
}

static bool has_many_prompts(const json_t *body)
{
    const json_t *input = json_field(body, "prompt");

    return json_array_size(input) > 0 && !json_is_number(json_array_get(input, 0));
}

const json_t *inputs_prompt(const json_t *body, size_t index)
{
    const json_t *input = json_field(body, "prompt");

    return has_many_prompts(body) ? json_array_get(input, index) : input;
}

Status inputs_from_prompt(json_t *body, const Parameters *parameters, const Model *model,
                          TextFormat *format, Prompts *prompts)
{
    bool is_batch = has_many_prompts(body);
    size_t count = is_batch ? json_array_size(json_field(body, "prompt")) : 1;
    PromptInput input = {&parameters->common, format,
                         .omits_special_tokens = parameters->omits_special_tokens,
                         .truncation = parameters->truncation, .shape = &parameters->shape};

    TRY(prompts_create(model, count * parameters->choices, prompts));
    for (size_t index = 0; index < count; index++) {
        Status status = add_prompt(body, inputs_prompt(body, index), input, model, prompts);
        if (!failed(status)) {
            status = add_other_choices(parameters, model, prompts);
        }

        /* A list that is malformed is the whole field's fault, and keeps that field's name. */
        bool names_prompt = is_batch && strcmp(status.parameter, "prompt") != 0;
        TRY(names_prompt ? status_of_prompt(index, status) : status);
    }
    return success();
}

static Status set_string(json_t *message, const char *field, Text text)
{
    return json_object_set_new(message, field, json_stringn(text.data, text.size)) == 0
               ? success()
               : out_of_memory("a message");
}

static Status join_parts(const json_t *parts, Buffer *joined)
{
    for (size_t index = 0; index < json_array_size(parts); index++) {
        const json_t *part = json_array_get(parts, index);

        /* A part's words are in the field that is named like its type. */
        const char *type = json_text(json_field(part, "type")).data;
        Text text = json_text(json_field(part, type));

        if (!name_in(type, "text refusal")) {
            return json_unsupported_field(part, "type", "content can only be text");
        }
        if (!json_is_string(json_field(part, type))) {
            return json_wrong_field(part, type, "a string");
        }
        TRY(buffer_append(joined, "\n", index > 0));
        TRY(buffer_append(joined, text.data, text.size));
    }
    return success();
}

static Status flatten_content(json_t *message)
{
    const json_t *content = json_field(message, "content");
    bool may_lack_it = name_in(json_text(json_field(message, "role")).data, "assistant function");
    Buffer joined = {0};

    if (json_is_string(content)) {
        return success();
    }
    if (!json_is_array(content) && (content != NULL || !may_lack_it)) {
        return json_wrong_field(message, "content", "a string or a list of parts");
    }

    Status status = join_parts(content, &joined);
    if (!failed(status)) {
        status = set_string(message, "content", text_of_buffer(&joined));
    }
    buffer_free(&joined);
    return status;
}

/* A message's reasoning has three names. Like transformers, set the two that templates read. */
static Status copy_reasoning(json_t *message)
{
    static const char *const names[] = {"reasoning_content", "thinking", "reasoning"};
    json_t *reasoning = NULL;

    for (size_t index = 0; index < COUNT_OF(names) && reasoning == NULL; index++) {
        reasoning = json_field(message, names[index]);
    }
    if (reasoning == NULL) {
        return success();
    }

    bool has_thinking = json_object_get(message, "thinking") != NULL;
    return json_object_set(message, "reasoning_content", reasoning) == 0 &&
                   (has_thinking || json_object_set(message, "thinking", reasoning) == 0)
               ? success()
               : out_of_memory("a message");
}

/* As transformers does: a template that asks whether a field exists would print "None". */
static void drop_nulls(json_t *message)
{
    const char *name = NULL;
    json_t *value = NULL;
    void *next = NULL;

    json_object_foreach_safe (message, next, name, value) {
        if (json_is_null(value)) {
            json_object_del(message, name);
        }
    }
}

static Status tidy_message(json_t *message, size_t *room, json_t *long_numbers)
{
    static const char *const refused[] = {"function_call", "audio"};

    if (json_string_length(json_field(message, "role")) == 0) {
        return json_wrong_field(message, "role", "a string, such as \"user\"");
    }

    /* Clients send an answer back with these empty, and templates ask whether they exist. */
    for (size_t index = 0; index < COUNT_OF(refused); index++) {
        if (!json_is_unset(json_field(message, refused[index]))) {
            return json_unsupported_field(message, refused[index], "leave it out");
        }
        json_object_del(message, refused[index]);
    }
    if (json_is_unset(json_field(message, "tool_calls"))) {
        json_object_del(message, "tool_calls");
    }
    TRY(chat_parse_calls(message, room, long_numbers));

    if (json_field_is(message, "role", "developer")) {
        TRY(set_string(message, "role", text_of("system")));
    }
    drop_nulls(message);
    TRY(copy_reasoning(message));
    return flatten_content(message);
}

/* Takes variables for the template. Those in the body's `chat_template_kwargs` win over them. */
static Status add_variables(json_t *body, json_t *variables)
{
    json_t *given = json_field(body, "chat_template_kwargs");

    if (given != NULL) {
        variables = json_object_join(variables, json_incref(given));
    }
    return json_object_set_new(body, "chat_template_kwargs", variables) == 0
               ? success()
               : out_of_memory("a chat");
}

/* Some templates read the effort, and others only whether to reason. The names are vLLM's. */
static Status pass_effort_on(json_t *body)
{
    json_t *effort = json_field(body, "reasoning_effort");

    if (effort == NULL) {
        return success();
    }
    if (!name_in(json_text(effort).data, "none minimal low medium high xhigh max")) {
        return json_wrong_field(body, "reasoning_effort",
                                "none, minimal, low, medium, high, xhigh or max");
    }
    return add_variables(body, json_pack("{sO sb}", "reasoning_effort", effort, "enable_thinking",
                                         !json_field_is(body, "reasoning_effort", "none")));
}

static Status pass_verbosity_on(json_t *body)
{
    json_t *verbosity = json_field(body, "verbosity");

    if (verbosity == NULL) {
        return success();
    }
    return name_in(json_text(verbosity).data, "low medium high")
               ? add_variables(body, json_pack("{sO}", "verbosity", verbosity))
               : json_wrong_field(body, "verbosity", "low, medium or high");
}

static Status read_documents(const json_t *body, Chat *chat)
{
    json_t *documents = json_field(body, "documents");
    bool is_sound = json_is_array(documents);

    if (json_is_unset(documents)) {
        return success();
    }
    for (size_t index = 0; index < json_array_size(documents); index++) {
        is_sound &= json_is_object(json_array_get(documents, index));
    }
    chat->documents = documents;
    return is_sound ? success() : json_wrong_field(body, "documents", "a list of objects");
}

Status inputs_read_chat(json_t *body, json_t *long_numbers, Chat *chat)
{
    const json_t *variables = json_field(body, "chat_template_kwargs");
    bool adds_generation_prompt = true;

    TRY(json_get_bool(body, "add_generation_prompt", &adds_generation_prompt));
    if (variables != NULL && !json_is_object(variables)) {
        return json_wrong_field(body, "chat_template_kwargs", "an object");
    }
    TRY(pass_effort_on(body));
    TRY(pass_verbosity_on(body));
    *chat = (Chat){json_field(body, "messages"), json_field(body, "chat_template_kwargs"),
                   !adds_generation_prompt, .long_numbers = long_numbers};
    TRY(json_get_bool(body, "add_special_tokens", &chat->adds_special_tokens));
    TRY(json_get_bool(body, "parse_special_tokens", &chat->parses_special_tokens));
    TRY(json_get_bool(body, "continue_final_message", &chat->continues_final_message));
    if (chat->continues_final_message && json_is_true(json_field(body, "add_generation_prompt"))) {
        return json_wrong_field(body, "continue_final_message",
                                "false when 'add_generation_prompt' is true");
    }

    size_t room = MAX_EMBEDDED_JSON;
    for (size_t index = 0; index < json_array_size(chat->messages); index++) {
        TRY(status_of_item(
            "messages", index,
            tidy_message(json_array_get(chat->messages, index), &room, long_numbers)));
    }

    chat->tools = json_is_unset(json_field(body, "tools")) ? NULL : json_field(body, "tools");
    return read_documents(body, chat);
}

Status inputs_from_messages(json_t *body, const Parameters *parameters, const Model *model,
                            TextFormat *format, Prompts *prompts)
{
    Chat chat;
    PromptInput input = {&parameters->common, format, .chat = &chat,
                         .truncation = parameters->truncation, .shape = &parameters->shape};

    TRY(inputs_read_chat(body, parameters->long_numbers, &chat));
    TRY(prompts_create(model, parameters->choices, prompts));
    TRY(prompts_add(prompts, model, &input));
    return add_other_choices(parameters, model, prompts);
}
