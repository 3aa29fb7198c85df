/* JSON in and out, and errors in OpenAI's shape. */
#pragma once

#include "common/json/json.h"
#include "worker/http/server/request.h"

/* The caller releases the object. Its memory is held until the request ends.
 * The body's is given back as it is read. */
Status read_json_body(HttpRequest *request, json_t **object);

/* A string field without NUL. It stays as it is if the field is missing. */
Status read_name(const json_t *object, const char *field, const char **name);

/* Both take the value, which may be NULL for no memory. A response stops the meter. */
Status append_json(Buffer *buffer, json_t *value);
Status respond_with_json(HttpRequest *request, json_t *value);

/* Takes an object that has fields, and appends it up to where one more field's value goes. */
Status append_open_object(Buffer *buffer, json_t *object, const char *field);

/* Sends a body of JSON, unless `written` is a failure. It takes the buffer, and stops the meter. */
Status respond_with_body(HttpRequest *request, unsigned http_code, Status written, Buffer *body);

/* A server-sent event, whole or not at all. It takes the value. `name` may be NULL. */
Status append_event(Buffer *events, const char *name, json_t *value);

/* The same, written by append_exact_json unless `long_numbers` is NULL. */
Status append_exact_event(Buffer *events, const char *name, json_t *value,
                          const json_t *long_numbers);

/* Appends a list of ids, which is in the body's `field`. `expected` is for the message. */
Status read_ids(const json_t *body, const char *field, const json_t *list, const char *expected,
                IdList *tokens);

/*
 * For a failure to make prompts of a request. What is too large now will be too large later, and a
 * 429 would invite a retry. A lack of memory is the worker's own, and stays as it is.
 */
Status status_of_input(Status status);

/* The one place where a status becomes an HTTP code. */
unsigned http_code_of(Status status);

json_t *error_object(unsigned http_code, Status status);

/* The `type` of each of a request's tools that passes the test. NULL for no memory. */
json_t *list_tool_types(const json_t *body, bool (*passes)(const json_t *tool));
