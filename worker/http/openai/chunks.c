/* The stream of a completion or a chat: chunks with one choice each, and then [DONE]. */
#include "worker/http/completion.h"
#include "worker/http/openai/routed_experts.h"

/* Every chunk starts the same, and to write that for each would double a token's JSON. */
static Status write_chunk_start(Completion *completion)
{
    Buffer *start = &completion->chunk_start;

    TRY(buffer_append_string(start, "data: "));
    return append_open_object(
        start, completion_heading(completion, completion->dialect->chunk_kind), "choices");
}

static Status append_chunk_parts(const Completion *completion, json_t *choices, json_t *usage,
                                 Buffer *events)
{
    TRY(buffer_append(events, completion->chunk_start.data, completion->chunk_start.size));
    TRY(append_json(events, json_incref(choices)));
    TRY(buffer_append_string(events, ",\"usage\":"));
    TRY(json_is_null(usage) ? buffer_append_string(events, "null")
                            : append_json(events, json_incref(usage)));
    return buffer_append_string(events, "}\n\n");
}

/* Takes both. */
static Status append_chunk(const Completion *completion, json_t *choices, json_t *usage,
                           Buffer *events)
{
    size_t size = events->size;
    Status status = append_chunk_parts(completion, choices, usage, events);

    if (failed(status)) {
        events->size = size;
    }
    json_decref(choices);
    json_decref(usage);
    return status;
}

static json_t *running_usage(const Completion *completion, size_t index, size_t generated)
{
    return completion->parameters.has_running_usage
               ? completion_choice_usage(completion, index, generated)
               : json_null();
}

static json_t *usage_of_chunk(const Completion *completion, size_t index, size_t generated)
{
    bool has_total = completion->unsent_endings == 0 &&
                     completion->parameters.usage_place == USAGE_WITH_LAST_CHOICE;

    return has_total ? completion_usage(completion) : running_usage(completion, index, generated);
}

/* The first also has the prompt's ids, as in vLLM. */
static Status append_opening(const Completion *completion, size_t index, Buffer *events)
{
    json_t *chunk =
        completion_object(completion, completion->dialect->chunk_kind,
                          json_pack("[o]", completion->dialect->write_opening(completion, index)),
                          running_usage(completion, index, 0));

    return append_event(events, NULL,
                        index == 0 ? completion_with_prompt_ids(completion, 0, chunk) : chunk);
}

/* All at once and in order: OpenAI's Python library numbers the choices as it first meets them. */
static Status append_openings(Completion *completion, Buffer *events)
{
    if (completion->has_opened || completion->dialect->write_opening == NULL) {
        return success();
    }
    completion->has_opened = true;

    for (size_t index = 0; index < completion->exchange.prompts.count; index++) {
        TRY(append_opening(completion, index, events));
    }
    return success();
}

/* As in SGLang, this chunk has no choice, and follows all that have one. */
static Status append_sglext(const Completion *completion, Buffer *events)
{
    json_t *chunk =
        completion_object(completion, completion->dialect->chunk_kind, json_array(), json_null());

    return append_event(events, NULL, completion_with_sglext(completion, chunk));
}

static Status append_delta(Completion *completion, size_t index)
{
    size_t generated = completion->choices[index].token_count;

    TRY(append_openings(completion, &completion->events));
    TRY(append_chunk(completion,
                     json_pack("[o]", completion->dialect->write_chunk(completion, index)),
                     usage_of_chunk(completion, index, generated), &completion->events));
    return completion->unsent_endings == 0 && completion->parameters.returns_sglext
               ? append_sglext(completion, &completion->events)
               : success();
}

static Status append_end(Completion *completion, Status status)
{
    Buffer *events = &completion->events;

    if (failed(status)) {
        TRY(append_event(events, NULL, error_object(http_code_of(status), status)));
    } else if (completion->parameters.usage_place == USAGE_IN_OWN_CHUNK) {
        TRY(append_chunk(completion, json_array(), completion_usage(completion), events));
    }
    return buffer_append_string(events, "data: [DONE]\n\n");
}

const Framing chunk_framing = {write_chunk_start, append_delta, append_end};
