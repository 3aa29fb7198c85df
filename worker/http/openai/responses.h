/* What the files of /v1/responses share. Those that give JSON give NULL for no memory. */
#pragma once

#include "worker/http/completion.h"

/* responses_input.c. Adds to `chat` the `messages` and `tools` that say what the request's do. */
Status responses_as_chat(json_t *body, json_t *long_numbers, json_t *chat);

/* responses_tools.c. Adds the tools of the input's `additional_tools` items to the body's own. */
Status responses_gather_tools(json_t *body);

/* Appends a chat's function for each tool that the model may call. */
Status responses_write_tools(const json_t *body, json_t *functions);

/* The types of the tools that the model is not shown. */
json_t *responses_ignored_tools(const json_t *body);

/* What the model calls a tool. `namespace` may be empty. */
json_t *responses_function_name(Text namespace, Text name);

/* A tool as the request has it. The strings are the body's. */
typedef struct {
    json_t *name;
    json_t *namespace; /* NULL if it has none. */
    bool is_custom;
} ResponseTool;

ResponseTool responses_find_tool(const json_t *body, const char *function_name);

/* responses_custom.c */

#define CUSTOM_INPUT "input"

/* Decodes what the arguments have of the text so far. `offset` starts at 0, and is moved on. */
json_t *responses_read_input(Text arguments, size_t *offset);

/* responses_objects.c. A response has an item for each part of its one reply. */

typedef struct {
    char text[80];
} ItemId;

ItemId response_item_id(const Completion *completion, size_t index);

/* What a message or a reasoning holds. */
json_t *response_content(PartKind kind, Text text);

/* An item that is not done is still empty. */
json_t *response_item(const Completion *completion, size_t index, bool is_done);

/* Until it has ended, it is in progress and has no items. */
json_t *response_object(const Completion *completion, bool has_ended, Status status);

/* responses_events.c */
extern const Framing response_framing;
