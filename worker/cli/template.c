#include "worker/cli/template.h"

#include <string.h>

#include "common/log.h"
#include "loader/files/file.h"
#include "worker/text/jinja/jinja.h"

static bool has_jinja(const char *text)
{
    return strstr(text, "{{") != NULL || strstr(text, "{%") != NULL;
}

/* A wrong file must not become a template that drops every message. */
static Status check_file(const char *path, const Buffer *source)
{
    TRY(jinja_check_source(text_of_buffer(source)));

    if (ends_with(path, ".json")) {
        return failure(STATUS_INVALID_ARGUMENT, "this is JSON; give a file with just the Jinja");
    }
    if (!has_jinja(source->data)) {
        return failure(STATUS_INVALID_ARGUMENT, "there is no Jinja in it, in UTF-8");
    }
    return success();
}

static Status read_source(const char *value, Buffer *source)
{
    if (has_jinja(value)) {
        TRY(jinja_check_source(text_of(value)));
        return buffer_append(source, value, strlen(value));
    }

    TRY(file_read_all(value, MAX_TEMPLATE_SIZE, source));
    return status_within(value, check_file(value, source));
}

Status template_read(const char *value, Buffer *source)
{
    Status status = value != NULL && value[0] != '\0' ? read_source(value, source) : success();

    if (failed(status)) {
        buffer_free(source);
    }
    return status;
}

void template_try(const ChatFormat *format)
{
    Chat chat = {0};
    Buffer text = {0};
    Status status = chat_add_message(&chat, text_of("user"), text_of("Hello"));

    if (!failed(status)) {
        status = chat_render(format, &chat, &text);
    }
    if (failed(status)) {
        log_warning("--chat-template fails on a chat of one message: %s", status.message);
    }
    buffer_free(&text);
    chat_free(&chat);
}
