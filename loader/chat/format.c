#include "loader/chat/format.h"

#include "common/utf8.h"
#include "loader/chat/final_message.h"
#include "loader/chat/jinja.h"
#include "loader/tokenizer/config.h"

/* The first file to have a value wins. */
static Status fill_in(Buffer *buffer, const json_t *string)
{
    Text text = json_text(string);

    return buffer->size == 0 && text.size > 0 ? buffer_append(buffer, text.data, text.size)
                                              : success();
}

/* NULL if the list has no such template. */
static const json_t *named_template(const json_t *list, const char *name)
{
    for (size_t index = 0; index < json_array_size(list); index++) {
        if (json_field_is(json_array_get(list, index), "name", name)) {
            return json_field(json_array_get(list, index), "template");
        }
    }
    return NULL;
}

/* A string, or a list of named templates. */
static Status take_template(const json_t *config, ChatFormat *format)
{
    const json_t *template = json_field(config, "chat_template");

    if (format->source.size == 0 && named_template(template, "default") != NULL) {
        TRY(fill_in(&format->tool_source, named_template(template, "tool_use")));
        return fill_in(&format->source, named_template(template, "default"));
    }
    if (template != NULL && !json_is_string(template) && format->source.size == 0) {
        return json_wrong_field(config, "chat_template", "a string, or a list with a 'default'");
    }
    return fill_in(&format->source, template);
}

/* Leaves the field out if the text is empty. False for no memory. */
static bool set_text(json_t *object, const char *name, Text text)
{
    return text.size == 0 ||
           json_object_set_new(object, name, json_stringn(text.data, text.size)) == 0;
}

/* Threads share a format, so what they get from it is a copy. False for no memory. */
static bool copy_special_tokens(const ChatFormat *format, json_t *object)
{
    bool is_whole = object != NULL;
    const char *role = NULL;
    json_t *token = NULL;

    json_object_foreach (format->special_tokens, role, token) {
        is_whole = is_whole && set_text(object, role, json_text(token));
    }
    return is_whole;
}

static Status take_special_tokens(json_t *named, ChatFormat *format)
{
    json_t *tokens = format->special_tokens = json_object();
    bool is_whole =
        format->model != NULL ? copy_special_tokens(format->model, tokens) : tokens != NULL;
    const char *role = NULL;
    json_t *token = NULL;

    json_object_foreach (named, role, token) {
        json_object_del(tokens, role);
        is_whole = is_whole && set_text(tokens, role, token_content(token));
    }
    return is_whole ? success() : out_of_memory("the special tokens");
}

Status chat_format_create(const ChatFormatFiles *files, const ChatFormat *model, ChatFormat *format)
{
    format->model = model;

    TRY(take_special_tokens(files->named_tokens, format));
    TRY(fill_in(&format->tokenizer_class, json_field(files->tokenizer_config, "tokenizer_class")));
    TRY(buffer_append(&format->source, files->template.data, files->template.size));
    return status_within("tokenizer_config.json", take_template(files->tokenizer_config, format));
}

void chat_format_free(ChatFormat *format)
{
    buffer_free(&format->source);
    buffer_free(&format->tool_source);
    json_decref(format->special_tokens);
    buffer_free(&format->tokenizer_class);
}

Text chat_end_token(const ChatFormat *format)
{
    return json_text(json_field(format->special_tokens, "eos_token"));
}

Status chat_format_describe(const ChatFormat *format, json_t **config)
{
    TRY(format->fault);
    if (format->source.size > 0) {
        TRY(jinja_check_source(text_of_buffer(&format->source)));
    }

    /* transformers takes that class for a tokenizer.json that no config names one for. */
    *config = json_pack("{ss}", "tokenizer_class", "PreTrainedTokenizerFast");
    if (!copy_special_tokens(format, *config) ||
        !set_text(*config, "tokenizer_class", text_of_buffer(&format->tokenizer_class)) ||
        !set_text(*config, "chat_template", text_of_buffer(&format->source))) {
        json_decref(*config);
        *config = NULL;
        return out_of_memory("the tokenizer's config");
    }
    return success();
}

Status chat_add_message(Chat *chat, Text role, Text content)
{
    if (role.size == 0 || utf8_valid_prefix(role.data, role.size) < role.size ||
        utf8_valid_prefix(content.data, content.size) < content.size) {
        return failure(STATUS_INVALID_ARGUMENT, "a message needs a role, and must be valid UTF-8");
    }

    json_t *message =
        json_pack("{ss% ss%}", "role", role.data, role.size, "content", content.data, content.size);
    chat->messages = chat->messages != NULL ? chat->messages : json_array();
    return json_array_append_new(chat->messages, message) == 0 ? success()
                                                               : out_of_memory("a message");
}

Status chat_parse_call(json_t *call, size_t *room)
{
    json_t *function = json_field(call, "function");
    json_t *arguments = json_field(function, "arguments");
    json_t *parsed = NULL;

    if (json_field(call, "type") != NULL && !json_field_is(call, "type", "function")) {
        return json_unsupported_field(call, "type", "a tool can only be a function");
    }
    if (json_string_length(json_field(function, "name")) == 0) {
        return json_wrong_field(call, "function", "an object with a 'name'");
    }
    if (json_is_object(arguments)) {
        return success();
    }

    if (json_is_unset(arguments)) {
        parsed = json_object();
    } else if (json_is_string(arguments)) {
        TRY(status_of_field("arguments", json_parse_embedded(json_text(arguments), room, &parsed)));
    } else {
        return json_wrong_field(function, "arguments", "a JSON object in a string");
    }
    return json_object_set_new(function, "arguments", parsed) == 0 ? success()
                                                                   : out_of_memory("a message");
}

Status chat_parse_calls(json_t *message, size_t *room)
{
    json_t *calls = json_field(message, "tool_calls");

    if (calls != NULL && !json_is_array(calls)) {
        return json_wrong_field(message, "tool_calls", "a list");
    }
    for (size_t index = 0; index < json_array_size(calls); index++) {
        TRY(status_of_item("tool_calls", index,
                           chat_parse_call(json_array_get(calls, index), room)));
    }
    return success();
}

void chat_free(Chat *chat)
{
    json_decref(chat->messages);
    json_decref(chat->variables);
    json_decref(chat->tools);
    *chat = (Chat){0};
}

/* What transformers gives a template. NULL for no memory. */
static json_t *make_variables(const ChatFormat *format, const Chat *chat)
{
    bool opens_turn = !chat->omits_generation_prompt && !chat->continues_final_message;
    json_t *variables = json_object();
    json_t *fixed = json_pack("{sO sO? sn sb}", "messages", chat->messages, "tools", chat->tools,
                              "documents", "add_generation_prompt", opens_turn);

    bool is_whole =
        copy_special_tokens(format, variables) && json_object_update(variables, fixed) == 0 &&
        (chat->variables == NULL || json_object_update(variables, chat->variables) == 0);
    json_decref(fixed);
    if (!is_whole) {
        json_decref(variables);
        return NULL;
    }
    return variables;
}

static Status check_chat(const Chat *chat)
{
    static const char *const reserved[] = {"messages", "tools", "documents"};

    if (json_array_size(chat->messages) == 0) {
        return status_about("messages", failure(STATUS_INVALID_ARGUMENT,
                                                "'messages' must be a list of at least one"));
    }
    for (size_t index = 0; index < COUNT_OF(reserved); index++) {
        if (json_object_get(chat->variables, reserved[index]) != NULL) {
            return status_about(reserved[index],
                                failure(STATUS_INVALID_ARGUMENT,
                                        "'%s' cannot be set as a template's variable",
                                        reserved[index]));
        }
    }
    return success();
}

static const char *place_of(const ChatFormat *format)
{
    return format->model != NULL ? "the adapter's chat template" : "the model's chat template";
}

static Status render(const ChatFormat *format, const ChatFormat *author, const Chat *chat,
                     Buffer *text)
{
    json_t *variables = make_variables(format, chat);
    if (variables == NULL) {
        return out_of_memory("a chat");
    }

    bool is_for_tools = chat->tools != NULL && author->tool_source.size > 0;
    Status status = jinja_render(
        text_of_buffer(is_for_tools ? &author->tool_source : &author->source), variables, text);
    json_decref(variables);
    return status_within(place_of(author), status);
}

Status chat_render(const ChatFormat *format, const Chat *chat, Buffer *text)
{
    bool borrows_template = format->source.size == 0 && format->model != NULL;
    const ChatFormat *author = borrows_template ? format->model : format;

    TRY(check_chat(chat));
    TRY(status_within(place_of(format), format->fault));
    TRY(status_within(place_of(author), author->fault));
    if (author->source.size == 0) {
        return failure(STATUS_FAILED_PRECONDITION,
                       "there is no chat template, in chat_template.jinja or "
                       "tokenizer_config.json; add one, or send a plain prompt");
    }
    if (!chat->continues_final_message) {
        return render(format, author, chat, text);
    }

    Chat marked = *chat;
    TRY(final_message_mark(chat->messages, &marked.messages));

    Status status = render(format, author, &marked, text);
    json_decref(marked.messages);
    return failed(status) ? status : final_message_cut(chat->messages, text);
}
