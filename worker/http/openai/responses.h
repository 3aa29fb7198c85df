/*
 * OpenAI's /v1/responses. A request is rewritten as a chat, and its answer as a list of items. A
 * function that returns JSON returns NULL if memory runs out.
 */
#pragma once

#include "worker/http/completion.h"

/*
 * Converts the request's input and tools to `messages` and `tools` in `chat` (responses_input.c).
 */
Status responses_as_chat(json_t *body, json_t *long_numbers, json_t *chat);

/* Adds the tools of the input's `additional_tools` items to the body's (responses_tools.c). */
Status responses_gather_tools(json_t *body);

/* Appends each tool that the model may call to `functions`, in the form that a chat uses. */
Status responses_write_tools(const json_t *body, json_t *functions);

/* Lists the types of the tools that the model is not shown, such as "web_search". */
json_t *responses_ignored_tools(const json_t *body);

/* Returns the one name by which the model knows a tool. `namespace` may be empty. */
json_t *responses_function_name(Text namespace, Text name);

/* A tool as the request declares it. The strings are borrowed from the body. */
typedef struct {
    json_t *name;
    json_t *namespace; /* NULL if it has none. */
    bool is_custom;
} ResponseTool;

ResponseTool responses_find_tool(const json_t *body, const char *function_name);

/* A custom tool takes free text, which the model writes as the arguments {"input": "TEXT"}. */

#define CUSTOM_INPUT "input"

/*
 * Returns the part of TEXT that has arrived since the last call, as a JSON string. `arguments` may
 * be incomplete. `offset` starts at 0, and records how far they have been read.
 */
json_t *responses_read_input(Text arguments, size_t *offset);

/* responses_objects.c writes the response, which has an item for each part of the reply. */

typedef struct {
    char text[80];
} ItemId;

ItemId response_item_id(const Completion *completion, size_t index);

/* Returns the content object that holds the text of a message item or a reasoning item. */
json_t *response_content(PartKind kind, Text text);

/* Returns the item for one part of the reply. Unless `is_done`, it has no content yet. */
json_t *response_item(const Completion *completion, size_t index, bool is_done);

/* Returns the whole response. Unless `has_ended`, it is in progress and has no items. */
json_t *response_object(const Completion *completion, bool has_ended, Status status);

/* The events of a streamed response (responses_events.c). */
extern const Framing response_framing;
