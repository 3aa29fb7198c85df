/*
 * A response's stream. Each item is added, grows by deltas, and is done, before the next is added:
 *
 *   response.created, response.in_progress
 *     output_item.added, [content_part.added], delta..., done, [content_part.done],
 * output_item.done response.completed, or .incomplete, or .failed
 */
#include "worker/http/openai/responses.h"

typedef struct {
    const char *delta;
    const char *done;
    const char *field; /* Of the second, for the whole text. */
} TextEvents;

static const TextEvents kinds[] = {
    [PART_REASONING] = {"response.reasoning_text.delta", "response.reasoning_text.done", "text"},
    [PART_TEXT] = {"response.output_text.delta", "response.output_text.done", "text"},
    [PART_CALL] = {"response.function_call_arguments.delta",
                   "response.function_call_arguments.done", "arguments"},
};

static const TextEvents custom_call = {"response.custom_tool_call_input.delta",
                                       "response.custom_tool_call_input.done", "input"};

/* This and the next take the fields. */
static json_t *make_event(Completion *completion, const char *type, json_t *fields)
{
    json_t *event = json_pack("{ss sI}", "type", type, "sequence_number",
                              (json_int_t)completion->event_count++);

    return json_object_join(event, fields);
}

static Status add_event(Completion *completion, const char *type, json_t *fields)
{
    return append_event(&completion->events, type, make_event(completion, type, fields));
}

static Status add_item_event(Completion *completion, const char *type, size_t index, bool is_done)
{
    return add_event(completion, type,
                     json_pack("{sI so}", "output_index", (json_int_t)index, "item",
                               response_item(completion, index, is_done)));
}

/* For an event within an item. Takes the value. */
static json_t *fields_within(const Completion *completion, size_t index, const char *name,
                             json_t *value)
{
    bool is_call = completion_part(completion, index)->kind == PART_CALL;

    return json_pack("{ss sI so* so}", "item_id", response_item_id(completion, index).text,
                     "output_index", (json_int_t)index, "content_index",
                     is_call ? NULL : json_integer(0), name, value);
}

/* Takes the text. */
static Status add_text_event(Completion *completion, const char *type, size_t index,
                             const char *name, json_t *text)
{
    json_t *fields = fields_within(completion, index, name, text);

    if (completion_part(completion, index)->kind == PART_TEXT) {
        json_object_put(&fields, text_of("logprobs"), json_array());
    }
    return add_event(completion, type, fields);
}

/* A call has no content. */
static Status add_content_event(Completion *completion, const char *type, size_t index, Text text)
{
    PartKind kind = completion_part(completion, index)->kind;

    return kind == PART_CALL
               ? success()
               : add_event(completion, type,
                           fields_within(completion, index, "part", response_content(kind, text)));
}

static Status open_item(Completion *completion, size_t index)
{
    const Part *part = completion_part(completion, index);

    completion->is_in_custom_call =
        part->kind == PART_CALL && responses_find_tool(completion->body, part->name).is_custom;
    completion->custom_offset = 0;

    TRY(add_item_event(completion, "response.output_item.added", index, false));
    return add_content_event(completion, "response.content_part.added", index, text_of(""));
}

static Status close_item(Completion *completion, size_t index)
{
    const Part *part = completion_part(completion, index);
    Text text = text_of_buffer(&part->text);
    const TextEvents *events = completion->is_in_custom_call ? &custom_call : &kinds[part->kind];

    TRY(add_text_event(completion, events->done, index, events->field,
                       completion->is_in_custom_call ? responses_read_input(text, &(size_t){0})
                                                     : json_stringn(text.data, text.size)));
    TRY(add_content_event(completion, "response.content_part.done", index, text));
    return add_item_event(completion, "response.output_item.done", index, true);
}

static Status extend_item(Completion *completion, size_t index, Text text)
{
    const Part *part = completion_part(completion, index);

    if (!completion->is_in_custom_call) {
        return add_text_event(completion, kinds[part->kind].delta, index, "delta",
                              json_stringn(text.data, text.size));
    }

    json_t *input = responses_read_input(text_of_buffer(&part->text), &completion->custom_offset);
    if (input != NULL && json_string_length(input) == 0) {
        json_decref(input);
        return success();
    }
    return add_text_event(completion, custom_call.delta, index, "delta", input);
}

static Status add_delta(Completion *completion, size_t choice)
{
    static const PartEvents items = {open_item, extend_item, close_item};
    (void)choice;

    return completion_add_parts(completion, &items);
}

static Status add_response_event(Completion *completion, const char *type, bool has_ended,
                                 Status status)
{
    json_t *fields = json_pack("{so}", "response", response_object(completion, has_ended, status));

    return append_exact_event(&completion->events, type, make_event(completion, type, fields),
                              completion->parameters.long_numbers);
}

static Status begin(Completion *completion)
{
    TRY(add_response_event(completion, "response.created", false, success()));
    return add_response_event(completion, "response.in_progress", false, success());
}

static Status end(Completion *completion, Status status)
{
    const char *type = failed(status)                                   ? "response.failed"
                       : completion->choices[0].finish == FINISH_LENGTH ? "response.incomplete"
                                                                        : "response.completed";

    return add_response_event(completion, type, true, status);
}

const Framing response_framing = {begin, add_delta, end};
