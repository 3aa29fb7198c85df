#include "worker/http/server/json_bodies.h"

#include <string.h>

#include "common/json/exact_json.h"
#include "worker/engine/generation/prompt.h"
#include "worker/http/server/meter.h"

static void discard_body(void *request, size_t unread_size)
{
    http_discard_body(request, unread_size);
}

Status read_json_body(HttpRequest *request, json_t **object)
{
    Text text = text_of_buffer(&request->body);
    JsonProgress progress = {discard_body, request};

    TRY(status_within("the request's body", json_check_values(text, &(size_t){0})));
    meter_start(request);
    request->long_numbers = json_object();

    Status status = request->long_numbers != NULL
                        ? json_parse_request(text, progress, request->long_numbers, object)
                        : out_of_memory("JSON");
    return meter_stop(status_within("the request's body", status));
}

Status read_name(const json_t *object, const char *field, const char **name)
{
    Text text = json_text(json_field(object, field));

    if (memchr(text.data, '\0', text.size) != NULL) {
        return json_wrong_field(object, field, "a string without NUL");
    }
    return json_get_string(object, field, name);
}

static int append_piece(const char *data, size_t size, void *buffer)
{
    return failed(buffer_append(buffer, data, size)) ? -1 : 0;
}

Status append_json(Buffer *buffer, json_t *value)
{
    /* Nine digits are enough to recover any float. */
    int result =
        json_dump_callback(value, append_piece, buffer, JSON_COMPACT | JSON_REAL_PRECISION(9));

    json_decref(value);
    return result == 0 ? success() : out_of_memory("a response");
}

Status append_open_object(Buffer *buffer, json_t *object, const char *field)
{
    TRY(append_json(buffer, object));
    buffer->size--; /* The closing brace goes. */
    TRY(buffer_append_string(buffer, ",\""));
    TRY(buffer_append_string(buffer, field));
    return buffer_append_string(buffer, "\":");
}

Status append_event(Buffer *events, const char *name, json_t *value)
{
    return append_exact_event(events, name, value, NULL);
}

Status append_exact_event(Buffer *events, const char *name, json_t *value,
                          const json_t *long_numbers)
{
    size_t size = events->size;
    char start[96] = "data: ";

    if (name != NULL) {
        snprintf(start, sizeof start, "event: %s\ndata: ", name);
    }
    Status opened = buffer_append_string(events, start);
    Status status = long_numbers != NULL ? append_exact_json(events, value, long_numbers)
                                         : append_json(events, value);

    if (failed(opened) || failed(status) || failed(buffer_append_string(events, "\n\n"))) {
        events->size = size;
        return out_of_memory("a response");
    }
    return success();
}

Status respond_with_body(HttpRequest *request, unsigned http_code, Status written, Buffer *body)
{
    Status status = meter_stop(written);

    if (!failed(status)) {
        http_respond_with_buffer(request, http_code, "application/json", body);
    }
    buffer_free(body);
    return status;
}

Status respond_with_json(HttpRequest *request, json_t *value)
{
    Buffer body = {0};

    return respond_with_body(request, MHD_HTTP_OK, append_json(&body, value), &body);
}

Status read_ids(const json_t *body, const char *field, const json_t *list, const char *expected,
                IdList *tokens)
{
    if (!json_is_array(list)) {
        return json_wrong_field(body, field, expected);
    }

    for (size_t index = 0, token = 0; index < json_array_size(list); index++) {
        if (!json_as_index(json_array_get(list, index), UINT32_MAX, &token)) {
            return json_wrong_field(body, field, expected);
        }
        TRY(id_list_push(tokens, (uint32_t)token));
    }
    return success();
}

Status status_of_input(Status status)
{
    /* Clients look for these words at the start, so the prompt's place in a batch goes after. */
    if (status.cause == CAUSE_PROMPT_TOO_LONG) {
        const char *reason = status.message + status.place_size;

        return prompt_too_long(STATUS_OUT_OF_RANGE, "%.*s%s", (int)status.place_size,
                               status.message,
                               reason + smaller(strlen(PROMPT_TOO_LONG), strlen(reason)));
    }

    bool is_too_large =
        status.code == STATUS_RESOURCE_EXHAUSTED && status.cause != CAUSE_OUT_OF_MEMORY;

    return is_too_large ? status_with_code(STATUS_INVALID_ARGUMENT, status) : status;
}

unsigned http_code_of(Status status)
{
    switch (status.code) {
    case STATUS_NOT_FOUND:
        return MHD_HTTP_NOT_FOUND;
    case STATUS_UNAUTHENTICATED:
        return MHD_HTTP_UNAUTHORIZED;
    case STATUS_PERMISSION_DENIED:
        return MHD_HTTP_FORBIDDEN;
    case STATUS_RESOURCE_EXHAUSTED:
        return MHD_HTTP_TOO_MANY_REQUESTS;
    case STATUS_CANCELLED:
    case STATUS_UNAVAILABLE:
        return MHD_HTTP_SERVICE_UNAVAILABLE;
    case STATUS_INTERNAL:
        return MHD_HTTP_INTERNAL_SERVER_ERROR;
    default:
        return MHD_HTTP_BAD_REQUEST; /* Clients would retry a 501 or a 409. */
    }
}

static const char *error_code_of(Status status)
{
    switch (status.code) {
    case STATUS_NOT_FOUND:
        return "model_not_found";
    case STATUS_UNAUTHENTICATED:
        return "invalid_api_key";
    case STATUS_OUT_OF_RANGE:
        return "context_length_exceeded";
    case STATUS_UNIMPLEMENTED:
        return "unsupported_parameter";
    case STATUS_RESOURCE_EXHAUSTED:
        return "rate_limit_exceeded";
    default:
        return NULL;
    }
}

json_t *error_object(unsigned http_code, Status status)
{
    const char *type = http_code >= MHD_HTTP_INTERNAL_SERVER_ERROR ? "server_error"
                       : http_code == MHD_HTTP_TOO_MANY_REQUESTS   ? "rate_limit_error"
                                                                   : "invalid_request_error";
    const char *parameter = status.parameter[0] != '\0' ? status.parameter : NULL;

    return json_pack("{s{ss ss ss? ss?}}", "error", "message", status.message, "type", type,
                     "param", parameter, "code", error_code_of(status));
}

json_t *list_tool_types(const json_t *body, bool (*passes)(const json_t *tool))
{
    const json_t *tools = json_field(body, "tools");
    json_t *types = json_array();

    for (size_t index = 0; index < json_array_size(tools); index++) {
        const json_t *tool = json_array_get(tools, index);

        if (passes(tool)) {
            json_list_append(&types, json_incref(json_field(tool, "type")));
        }
    }
    return types;
}
