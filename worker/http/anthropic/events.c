/*
 * A message's stream. Each block starts, grows by deltas, and stops, before the next one starts:
 *
 *   message_start, ping
 *     content_block_start, content_block_delta..., content_block_stop
 *   message_delta, message_stop
 *
 * An `error` ends it at any point.
 */
#include "worker/http/anthropic/anthropic.h"

static const struct {
    const char *type;
    const char *field;
} deltas[] = {
    [PART_REASONING] = {"thinking_delta", "thinking"},
    [PART_TEXT] = {"text_delta", "text"},
    [PART_CALL] = {"input_json_delta", "partial_json"},
};

/* Takes the fields. */
static Status add_event(Completion *completion, const char *type, json_t *fields)
{
    return append_event(&completion->events, type,
                        json_object_join(json_pack("{ss}", "type", type), fields));
}

static Status add_block_delta(Completion *completion, size_t index, const char *type,
                              const char *field, Text text)
{
    return add_event(completion, "content_block_delta",
                     json_pack("{sI s{ss ss%}}", "index", (json_int_t)index, "delta", "type", type,
                               field, text.data, text.size));
}

static Status start_block(Completion *completion, size_t index)
{
    return add_event(completion, "content_block_start",
                     json_pack("{sI so}", "index", (json_int_t)index, "content_block",
                               anthropic_empty_block(completion_part(completion, index))));
}

static Status extend_block(Completion *completion, size_t index, Text text)
{
    PartKind kind = completion_part(completion, index)->kind;

    return kind == PART_REASONING && completion->parameters.hides_reasoning
               ? success()
               : add_block_delta(completion, index, deltas[kind].type, deltas[kind].field, text);
}

static Status stop_block(Completion *completion, size_t index)
{
    if (completion_part(completion, index)->kind == PART_REASONING) {
        TRY(add_block_delta(completion, index, "signature_delta", "signature",
                            text_of(anthropic_signature(completion))));
    }
    return add_event(completion, "content_block_stop",
                     json_pack("{sI}", "index", (json_int_t)index));
}

/* The message starts with its first token, since only then is the count of cached tokens known. */
static Status add_delta(Completion *completion, size_t choice)
{
    static const PartEvents blocks = {start_block, extend_block, stop_block};
    (void)choice;

    if (!completion->has_opened) {
        completion->has_opened = true;
        TRY(add_event(completion, "message_start",
                      json_pack("{so}", "message", anthropic_empty_message(completion))));
        TRY(add_event(completion, "ping", json_object()));
    }
    return completion_add_parts(completion, &blocks);
}

static Status end(Completion *completion, Status status)
{
    if (failed(status)) {
        return append_event(&completion->events, "error",
                            anthropic_error(completion->request, http_code_of(status), status));
    }

    TRY(add_event(completion, "message_delta",
                  json_pack("{so so}", "delta", anthropic_ending(completion), "usage",
                            anthropic_usage(completion, true))));
    return add_event(completion, "message_stop", json_object());
}

const Framing anthropic_framing = {.add_delta = add_delta, .end = end};
