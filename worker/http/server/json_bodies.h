/*
 * Reads and writes JSON bodies, with errors in OpenAI's shape.
 *
 * Here a NULL `json_t *` value means that memory ran out while it was built, and fails as such.
 */
#pragma once

#include "common/json/json.h"
#include "worker/http/server/request.h"

/*
 * Parses the request's body, whose memory is freed as it is read. The caller releases the object,
 * which stays charged to the request until the request ends.
 */
Status read_json_body(HttpRequest *request, json_t **object);

/* Reads a string field that may have no NUL. `name` is unchanged if the field is missing. */
Status read_name(const json_t *object, const char *field, const char **name);

/* Both take ownership of the value. respond_with_json also calls meter_stop. */
Status append_json(Buffer *buffer, json_t *value);
Status respond_with_json(HttpRequest *request, json_t *value);

/* Turns {"a":1} into the text {"a":1,"field": and appends it. Takes the non-empty object. */
Status append_open_object(Buffer *buffer, json_t *object, const char *field);

/* Sends a JSON body, unless `written` is a failure. Takes the buffer, and calls meter_stop. */
Status respond_with_body(HttpRequest *request, unsigned http_code, Status written, Buffer *body);

/* Appends a server-sent event, whole or not at all. Takes the value. `name` may be NULL. */
Status append_event(Buffer *events, const char *name, json_t *value);

/* Like append_event, but uses append_exact_json unless `long_numbers` is NULL. */
Status append_exact_event(Buffer *events, const char *name, json_t *value,
                          const json_t *long_numbers);

/* Appends the ids in `list` to `tokens`. A failure says that `field` must be `expected`. */
Status read_ids(const json_t *body, const char *field, const json_t *list, const char *expected,
                IdList *tokens);

/*
 * Adjusts a failure in turning a request into prompts. An input that is too large becomes a 400,
 * since a 429 would invite a useless retry. Running out of memory is the worker's fault, and stays
 * as it is.
 */
Status status_of_input(Status status);

/* The one place where a status becomes an HTTP code. */
unsigned http_code_of(Status status);

json_t *error_object(unsigned http_code, Status status);

/* Lists the `type` of each of the request's tools that passes the test. NULL if out of memory. */
json_t *list_tool_types(const json_t *body, bool (*passes)(const json_t *tool));
