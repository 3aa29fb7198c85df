#include "loader/chat/format.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "common/utf8.h"
#include "loader/chat/jinja.h"

#define TEMPLATE_FILE "chat_template.jinja"

static const char *const token_names[] = {"eos_token", "bos_token", "pad_token", "unk_token",
                                          "sep_token", "cls_token", "mask_token"};

enum {
    END_TOKEN = 0
};

struct ChatFormat {
    atomic_size_t users;
    Status status;
    Buffer source; /* Empty if there is no template. */
    Buffer tokenizer_class;
    Buffer tokens[COUNT_OF(token_names)];
};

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

void chat_free(Chat *chat)
{
    json_decref(chat->messages);
    json_decref(chat->variables);
    *chat = (Chat){0};
}

ChatFormat *chat_format_share(ChatFormat *format)
{
    if (format != NULL) {
        atomic_fetch_add(&format->users, 1);
    }
    return format;
}

void chat_format_release(ChatFormat *format)
{
    if (format == NULL || atomic_fetch_sub(&format->users, 1) > 1) {
        return;
    }

    for (size_t index = 0; index < COUNT_OF(token_names); index++) {
        buffer_free(&format->tokens[index]);
    }
    buffer_free(&format->source);
    buffer_free(&format->tokenizer_class);
    free(format);
}

/* The first file to have a value wins. */
static Status fill_in(Buffer *buffer, const json_t *string)
{
    Text text = json_text(string);

    return buffer->size == 0 && text.size > 0 ? buffer_append(buffer, text.data, text.size)
                                              : success();
}

/* A string, or a list of named templates. */
static Status take_template(const json_t *config, ChatFormat *format)
{
    const json_t *template = json_field(config, "chat_template");

    for (size_t index = 0; index < json_array_size(template); index++) {
        if (json_field_is(json_array_get(template, index), "name", "default")) {
            return fill_in(&format->source,
                           json_field(json_array_get(template, index), "template"));
        }
    }
    if (template != NULL && !json_is_string(template) && format->source.size == 0) {
        return json_wrong_field(config, "chat_template", "a string, or a list with a 'default'");
    }
    return fill_in(&format->source, template);
}

static Status take_config(const json_t *config, ChatFormat *format)
{
    for (size_t index = 0; index < COUNT_OF(token_names); index++) {
        const json_t *token = json_field(config, token_names[index]);

        TRY(fill_in(&format->tokens[index],
                    json_is_object(token) ? json_field(token, "content") : token));
    }
    TRY(fill_in(&format->tokenizer_class, json_field(config, "tokenizer_class")));
    return take_template(config, format);
}

/* A file that is not there leaves the buffer without data. */
static Status read_optional(const char *folder, const char *name, const AdapterRoots *roots,
                            Buffer *contents)
{
    Path path;

    if (!folder_has(folder, name)) {
        return success();
    }
    TRY(path_join(folder, name, &path));
    return adapter_roots_read(roots, path.text, MAX_CONFIG_SIZE, contents);
}

static Status read_config(const char *folder, const char *name, const AdapterRoots *roots,
                          ChatFormat *format)
{
    Buffer contents = {0};
    json_t *config = NULL;

    TRY(read_optional(folder, name, roots, &contents));
    if (contents.data == NULL) {
        return success();
    }

    /* "model_max_length" is often too large for an integer. */
    Status status = json_parse_object(text_of_buffer(&contents), JSON_DECODE_INT_AS_REAL, &config);
    if (!failed(status)) {
        status = take_config(config, format);
    }
    json_decref(config);
    buffer_free(&contents);
    return status_within(name, status);
}

static Status read_template(const char *folder, const AdapterRoots *roots, ChatFormat *format)
{
    TRY(read_optional(folder, TEMPLATE_FILE, roots, &format->source));
    return read_config(folder, "tokenizer_config.json", roots, format);
}

static Status create(ChatFormat **format)
{
    *format = chat_format_share(calloc(1, sizeof **format));
    return *format != NULL ? success() : out_of_memory("a chat template");
}

static Status read_format(const char *folder, const AdapterRoots *roots, bool needs_template,
                          ChatFormat **format)
{
    TRY(create(format));

    Status status = read_template(folder, roots, *format);
    bool is_wanted = (*format)->source.size > 0 || !needs_template;
    if (!failed(status) && is_wanted) {
        status = read_config(folder, "special_tokens_map.json", roots, *format);
    }

    if (status.code == STATUS_INVALID_ARGUMENT || status.code == STATUS_PERMISSION_DENIED ||
        status.code == STATUS_NOT_FOUND) {
        (*format)->status = status;
        return success();
    }
    if (failed(status) || !is_wanted) {
        chat_format_release(*format);
        *format = NULL;
    }
    return status;
}

Status chat_format_of_model(const char *folder, Text template, ChatFormat **format)
{
    TRY(read_format(folder, NULL, false, format));
    if (template.size == 0) {
        return success();
    }
    buffer_free(&(*format)->source);
    return buffer_append(&(*format)->source, template.data, template.size);
}

Status chat_format_of_adapter(const char *folder, const AdapterRoots *roots, ChatFormat **format)
{
    return read_format(folder, roots, true, format);
}

Status chat_format_of_template(Text source, ChatFormat **format)
{
    TRY(jinja_check_source(source));
    TRY(create(format));

    Status status = buffer_append(&(*format)->source, source.data, source.size);
    if (failed(status)) {
        chat_format_release(*format);
        *format = NULL;
    }
    return status;
}

static Text special_token(const ChatFormat *own, const ChatFormat *model, size_t index)
{
    const ChatFormat *format = own != NULL && own->tokens[index].size > 0 ? own : model;

    return text_of_buffer(&format->tokens[index]);
}

Text chat_end_token(const ChatFormat *own, const ChatFormat *model)
{
    return special_token(own, model, END_TOKEN);
}

/* Leaves the field out if the text is empty. False for no memory. */
static bool set_text(json_t *object, const char *name, Text text)
{
    return text.size == 0 ||
           json_object_set_new(object, name, json_stringn(text.data, text.size)) == 0;
}

static bool set_special_tokens(json_t *object, const ChatFormat *own, const ChatFormat *model)
{
    bool is_whole = object != NULL;

    for (size_t index = 0; index < COUNT_OF(token_names) && is_whole; index++) {
        is_whole = set_text(object, token_names[index], special_token(own, model, index));
    }
    return is_whole;
}

Status chat_format_describe(const ChatFormat *format, json_t **config)
{
    TRY(format->status);
    if (format->source.size > 0) {
        TRY(jinja_check_source(text_of_buffer(&format->source)));
    }

    /* transformers takes that class for a tokenizer.json that no config names one for. */
    *config = json_pack("{ss}", "tokenizer_class", "PreTrainedTokenizerFast");
    if (!set_special_tokens(*config, NULL, format) ||
        !set_text(*config, "tokenizer_class", text_of_buffer(&format->tokenizer_class)) ||
        !set_text(*config, "chat_template", text_of_buffer(&format->source))) {
        json_decref(*config);
        *config = NULL;
        return out_of_memory("the tokenizer's config");
    }
    return success();
}

/* What transformers gives a template. NULL for no memory. */
static json_t *make_variables(const ChatFormat *own, const ChatFormat *model, const Chat *chat)
{
    json_t *variables = json_pack("{sO sn sn sb}", "messages", chat->messages, "tools", "documents",
                                  "add_generation_prompt", !chat->omits_generation_prompt);

    if (!set_special_tokens(variables, own, model) ||
        (chat->variables != NULL && json_object_update(variables, chat->variables) != 0)) {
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

Status chat_render(const ChatFormat *own, const ChatFormat *model, const Chat *chat, Buffer *text)
{
    const ChatFormat *format = own != NULL ? own : model;
    const char *place = own != NULL ? "the adapter's chat template" : "the model's chat template";

    TRY(check_chat(chat));
    TRY(status_within(place, format->status));
    if (format->source.size == 0) {
        return failure(STATUS_FAILED_PRECONDITION,
                       "there is no chat template, in " TEMPLATE_FILE " or tokenizer_config.json; "
                       "add one, or send a plain prompt");
    }

    json_t *variables = make_variables(own, model, chat);
    if (variables == NULL) {
        return out_of_memory("a chat");
    }

    Status status = jinja_render(text_of_buffer(&format->source), variables, text);
    json_decref(variables);
    return status_within(place, status);
}
