/* A response and its items. */
#include <string.h>

#include "worker/http/openai/responses.h"

static const Reply *reply_of(const Completion *completion)
{
    return exchange_reply(&completion->exchange, 0);
}

ItemId response_item_id(const Completion *completion, size_t index)
{
    static const char *const prefixes[] = {
        [PART_REASONING] = "rs", [PART_TEXT] = "msg", [PART_CALL] = "fc"};
    ItemId id;

    snprintf(id.text, sizeof id.text, "%s_%s%zu",
             prefixes[reply_part(reply_of(completion), index)->kind],
             completion->id + strlen(completion->dialect->id_prefix), index);
    return id;
}

json_t *response_content(PartKind kind, Text text)
{
    return kind == PART_REASONING
               ? json_pack("{ss ss%}", "type", "reasoning_text", "text", text.data, text.size)
               : json_pack("{ss ss% s[] s[]}", "type", "output_text", "text", text.data, text.size,
                           "annotations", "logprobs");
}

static const char *status_of_part(const Completion *completion, size_t index, bool is_done)
{
    bool is_cut = index + 1 == reply_part_count(reply_of(completion)) &&
                  completion->choices[0].finish != FINISH_STOP;

    return !is_done ? "in_progress" : is_cut ? "incomplete" : "completed";
}

static json_t *write_call(const Completion *completion, const Part *part, Text text)
{
    ResponseTool tool = responses_find_tool(completion->body, part->name);

    return json_pack("{ss ss sO sO* so}", "type",
                     tool.is_custom ? "custom_tool_call" : "function_call", "call_id", part->id,
                     "name", tool.name, "namespace", tool.namespace,
                     tool.is_custom ? "input" : "arguments",
                     tool.is_custom ? responses_read_input(text, &(size_t){0})
                                    : json_stringn(text.data, text.size));
}

json_t *response_item(const Completion *completion, size_t index, bool is_done)
{
    const Part *part = reply_part(reply_of(completion), index);
    const char *status = status_of_part(completion, index, is_done);
    Text text = is_done ? text_of_buffer(&part->text) : text_of("");
    ItemId id = response_item_id(completion, index);

    if (part->kind == PART_CALL) {
        return json_object_join(write_call(completion, part, text),
                                json_pack("{ss ss}", "id", id.text, "status", status));
    }

    json_t *content = is_done ? json_pack("[o]", response_content(part->kind, text)) : json_array();
    return part->kind == PART_REASONING
               ? json_pack("{ss ss ss s[] so}", "type", "reasoning", "id", id.text, "status",
                           status, "summary", "content", content)
               : json_pack("{ss ss ss ss so}", "type", "message", "id", id.text, "status", status,
                           "role", "assistant", "content", content);
}

static json_t *write_items(const Completion *completion)
{
    json_t *items = json_array();

    for (size_t index = 0; index < reply_part_count(reply_of(completion)); index++) {
        json_list_append(&items, response_item(completion, index, true));
    }
    return items;
}

/* A write to the prefix cache costs nothing more, so none is counted. */
static json_t *write_usage(const Completion *completion)
{
    json_int_t prompted = (json_int_t)completion->exchange.prompts.items[0].token_count;
    json_int_t generated = (json_int_t)completion->generated_tokens;

    return json_pack("{sI s{sI si} sI s{sI} sI}", "input_tokens", prompted, "input_tokens_details",
                     "cached_tokens", (json_int_t)completion->choices[0].cached_tokens,
                     "cache_write_tokens", 0, "output_tokens", generated, "output_tokens_details",
                     "reasoning_tokens", (json_int_t)reply_of(completion)->reasoning_tokens,
                     "total_tokens", prompted + generated);
}

/* A response repeats its request's settings, with the defaults of those that the API requires. */
static json_t *write_settings(const Completion *completion)
{
    static const char *const names[] = {"instructions", "max_output_tokens",
                                        "metadata",     "parallel_tool_calls",
                                        "reasoning",    "temperature",
                                        "text",         "tool_choice",
                                        "tools",        "top_p"};
    json_t *settings = json_pack("{sb ss s[] sb}", "parallel_tool_calls", true, "tool_choice",
                                 "auto", "tools", "background", false);

    for (size_t index = 0; index < COUNT_OF(names); index++) {
        json_t *value = json_field(completion->body, names[index]);

        if (value != NULL) {
            json_object_put(&settings, text_of(names[index]), json_incref(value));
        }
    }

    json_t *ignored = responses_ignored_tools(completion->body);
    if (ignored == NULL || json_array_size(ignored) > 0) {
        json_object_put(&settings, text_of("ignored_tools"), json_incref(ignored));
    }
    json_decref(ignored);
    return settings;
}

json_t *response_object(const Completion *completion, bool has_ended, Status status)
{
    bool is_cut = has_ended && !failed(status) && completion->choices[0].finish == FINISH_LENGTH;
    const char *state = !has_ended       ? "in_progress"
                        : failed(status) ? "failed"
                        : is_cut         ? "incomplete"
                                         : "completed";

    json_t *response = json_pack(
        "{ss ss sI ss ss ss so so so so}", "id", completion->id, "object", "response", "created_at",
        (json_int_t)completion->created, "model", completion_model(completion),
        "system_fingerprint", exchange_fingerprint(&completion->exchange, 0).text, "status", state,
        "error",
        failed(status) ? json_pack("{ss ss}", "code", "server_error", "message", status.message)
                       : json_null(),
        "incomplete_details",
        is_cut ? json_pack("{ss}", "reason", "max_output_tokens") : json_null(), "output",
        has_ended ? write_items(completion) : json_array(), "usage",
        has_ended ? write_usage(completion) : json_null());

    return json_object_join(response, write_settings(completion));
}
