#include "worker/text/chat/chat_format.h"

#include "common/utf8.h"
#include "worker/text/chat/final_message.h"
#include "worker/text/jinja/jinja.h"
#include "worker/text/tokenizer/config.h"

#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

/* Copies the string only if the buffer is still empty, so the first file to have a value wins. */
static Status fill_in(Buffer *buffer, const json_t *string)
{
    Text text = json_text(string);

    return buffer->size == 0 && text.size > 0 ? buffer_append(buffer, text.data, text.size)
                                              : success();
}

/* Finds a template in a list of named templates, or returns NULL. */
static const json_t *named_template(const json_t *list, const char *name)
{
    for (size_t index = 0; index < json_array_size(list); index++) {
        if (json_field_is(json_array_get(list, index), "name", name)) {
            return json_field(json_array_get(list, index), "template");
        }
    }
    return NULL;
}

/* Reads "chat_template", which is a string or a list of named templates. */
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

/* Sets a field, unless the text is empty. Returns false if out of memory. */
static bool set_text(json_t *object, const char *name, Text text)
{
    return text.size == 0 ||
           json_object_set_new(object, name, json_stringn(text.data, text.size)) == 0;
}

/* Copies the tokens, because threads share the format's JSON. Returns false if out of memory. */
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
    TRY(buffer_append(&format->tool_source, files->tool_template.data, files->tool_template.size));
    TRY(buffer_append(&format->source, files->template.data, files->template.size));
    TRY(status_within("tokenizer_config.json", take_template(files->tokenizer_config, format)));
    return status_within("chat_template.json", take_template(files->processor_config, format));
}

void chat_format_free(ChatFormat *format)
{
    buffer_free(&format->source);
    buffer_free(&format->tool_source);
    json_decref(format->special_tokens);
    buffer_free(&format->tokenizer_class);
}

Status chat_format_check(const ChatFormat *format)
{
    TRY(jinja_check_syntax(text_of_buffer(&format->source)));
    return jinja_check_syntax(text_of_buffer(&format->tool_source));
}

/*
 * Returns the format whose template renders a chat. An adapter that has only a template for tools
 * leaves other chats to the model's template.
 */
static const ChatFormat *author_of(const ChatFormat *format, bool has_tools)
{
    bool has_own = format->source.size > 0 || (has_tools && format->tool_source.size > 0);

    return has_own || format->model == NULL ? format : format->model;
}

Text chat_format_source(const ChatFormat *format, bool has_tools)
{
    const ChatFormat *author = author_of(format, has_tools);

    return text_of_buffer(has_tools && author->tool_source.size > 0 ? &author->tool_source
                                                                    : &author->source);
}

/* Hashes the special tokens that the template names, in the order in which it names them. */
static void hash_template(const ChatFormat *format, Text source, Hash *hash)
{
    hash_size(hash, source.size);
    hash_bytes(hash, source.data, source.size);

    for (size_t offset = 0, size = 0; offset < source.size; offset += larger(size, 1)) {
        size = strspn(source.data + offset, WORD_CHARACTERS);
        const json_t *token = json_object_getn(format->special_tokens, source.data + offset, size);

        if (token != NULL) {
            hash_size(hash, offset);
            hash_string(hash, json_string_value(token));
        }
    }
}

void chat_format_hash(const ChatFormat *format, Hash *hash)
{
    hash_template(format, text_of_buffer(&author_of(format, false)->source), hash);
    hash_template(format, text_of_buffer(&author_of(format, true)->tool_source), hash);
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

    /* This is the class that transformers uses for a tokenizer.json when the config names none. */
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

static Status parse_arguments(json_t *arguments, size_t *room, json_t *long_numbers,
                              json_t **parsed)
{
    Text text = json_text(arguments);
    size_t start = strspn(text.data, " \t\r\n");

    TRY(json_take_room(text, room));
    Status status = json_parse_request(text, (JsonProgress){0}, long_numbers, parsed);

    if (status.code == STATUS_INVALID_ARGUMENT && (start == text.size || text.data[start] == '{')) {
        *parsed = json_pack("{sO}", "invalid_json", arguments);
        return success();
    }
    return status;
}

Status chat_parse_call(json_t *call, size_t *room, json_t *long_numbers)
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
        TRY(status_of_field("arguments", parse_arguments(arguments, room, long_numbers, &parsed)));
    } else {
        return json_wrong_field(function, "arguments", "a JSON object in a string");
    }
    return json_object_set_new(function, "arguments", parsed) == 0 ? success()
                                                                   : out_of_memory("a message");
}

Status chat_parse_calls(json_t *message, size_t *room, json_t *long_numbers)
{
    json_t *calls = json_field(message, "tool_calls");

    if (calls != NULL && !json_is_array(calls)) {
        return json_wrong_field(message, "tool_calls", "a list");
    }
    for (size_t index = 0; index < json_array_size(calls); index++) {
        TRY(status_of_item("tool_calls", index,
                           chat_parse_call(json_array_get(calls, index), room, long_numbers)));
    }
    return success();
}

void chat_free(Chat *chat)
{
    json_decref(chat->messages);
    json_decref(chat->variables);
    json_decref(chat->tools);
    json_decref(chat->documents);
    json_decref(chat->long_numbers);
    *chat = (Chat){0};
}

Chat chat_share(const Chat *chat)
{
    json_incref(chat->messages);
    json_incref(chat->variables);
    json_incref(chat->tools);
    json_incref(chat->documents);
    json_incref(chat->long_numbers);
    return *chat;
}

static bool is_plain_word(Text text)
{
    return strspn(text.data, WORD_CHARACTERS) == text.size;
}

static Status trust(Buffer *trusted, Text text)
{
    return buffer_append(trusted, &text, sizeof text);
}

/* Trusts a string that is a plain word, and nothing else. */
static Status trust_word(Buffer *trusted, const json_t *value)
{
    return json_is_string(value) && is_plain_word(json_text(value))
               ? trust(trusted, json_text(value))
               : success();
}

static Status trust_message(Buffer *trusted, const Chat *chat, size_t index)
{
    const json_t *message = json_array_get(chat->messages, index);
    const char *content = json_text(json_field(message, "content")).data;
    Spans own = chat->own_content != NULL ? chat->own_content[index] : (Spans){0};

    for (size_t number = 0; number < spans_count(&own); number++) {
        Span span = spans_at(&own, number);

        TRY(trust(trusted, (Text){content + span.start, span.end - span.start}));
    }
    return trust_word(trusted, json_field(message, "role"));
}

/*
 * Lists the texts that a template may build special tokens from. Those are the format's own, what
 * the worker has written into messages, and roles and settings that are plain words, for templates
 * such as `'<|' + message.role + '|>'`.
 */
static Status list_trusted(json_t *special_tokens, const Chat *chat, Buffer *trusted)
{
    const char *name = NULL;
    json_t *value = NULL;

    json_object_foreach (special_tokens, name, value) {
        TRY(trust(trusted, json_text(value)));
    }
    json_object_foreach (chat->variables, name, value) {
        TRY(trust_word(trusted, value));
    }
    for (size_t index = 0; index < json_array_size(chat->messages); index++) {
        TRY(trust_message(trusted, chat, index));
    }
    return success();
}

/* Adds the other variables that transformers gives a template. Returns false if out of memory. */
static bool add_chat_variables(const Chat *chat, json_t *variables)
{
    bool opens_turn = !chat->omits_generation_prompt && !chat->continues_final_message;
    json_t *fixed = json_pack("{sO sO? sO? sb}", "messages", chat->messages, "tools", chat->tools,
                              "documents", chat->documents, "add_generation_prompt", opens_turn);

    return json_object_update_new(variables, fixed) == 0 &&
           (chat->variables == NULL || json_object_update(variables, chat->variables) == 0);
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

static Status render(const ChatFormat *format, const Chat *chat, Writing *writing)
{
    const ChatFormat *author = author_of(format, chat->tools != NULL);
    Text source = chat_format_source(format, chat->tools != NULL);

    /*
     * Trust goes by a string's address. A variable of the chat may replace a special token in
     * `variables`, so this object keeps the token alive, and no other string can get its address.
     */
    json_t *special_tokens = json_object();
    json_t *variables = json_object();
    VariableNotes notes = {.long_numbers = chat->long_numbers};
    bool is_whole = copy_special_tokens(format, special_tokens) &&
                    json_object_update(variables, special_tokens) == 0 &&
                    add_chat_variables(chat, variables);
    Status status =
        is_whole ? list_trusted(special_tokens, chat, &notes.trusted) : out_of_memory("a chat");

    if (!failed(status)) {
        status = status_within(place_of(author), jinja_render(source, variables, &notes, writing));
    }
    buffer_free(&notes.trusted);
    json_decref(variables);
    json_decref(special_tokens);
    return status;
}

Status chat_write(const ChatFormat *format, const Chat *chat, Writing *writing)
{
    const ChatFormat *author = author_of(format, chat->tools != NULL);

    TRY(check_chat(chat));
    TRY(status_within(place_of(author), author->fault));
    if (chat_format_source(format, chat->tools != NULL).size == 0) {
        return failure(STATUS_FAILED_PRECONDITION,
                       "there is no chat template, in chat_template.jinja or "
                       "tokenizer_config.json; add one, or send a plain prompt");
    }
    if (!chat->continues_final_message) {
        return render(format, chat, writing);
    }

    Chat marked = *chat;
    TRY(final_message_mark(chat->messages, &marked.messages));

    Status status = render(format, &marked, writing);
    json_decref(marked.messages);
    return failed(status) ? status : final_message_cut(chat->messages, &writing->text);
}

Status chat_render(const ChatFormat *format, const Chat *chat, Buffer *text)
{
    Writing writing = {*text};
    Status status = chat_write(format, chat, &writing);

    spans_free(&writing.trusted);
    *text = writing.text;
    return status;
}
