/* A completion's news, as the events of a stream. */
#include <string.h>

#include "worker/http/completion.h"
#include "worker/http/meter.h"
#include "worker/http/stream.h"

/* Many choices' chunks go out in small batches, so that a spent budget cannot end their stream. */
#define BATCH_SIZE (SMALL_RESPONSE_SIZE / 2)

static Status append_event(Buffer *events, json_t *value)
{
    size_t size = events->size;
    Status opened = buffer_append(events, "data: ", strlen("data: "));
    Status status = append_json(events, value);

    if (failed(opened) || failed(status) || failed(buffer_append(events, "\n\n", 2))) {
        events->size = size;
        return out_of_memory("a response");
    }
    return success();
}

/* A choice's first chunk has its prompt's scores, which come with that prompt's first choice. */
static bool awaits_scores(const Completion *completion, size_t index)
{
    size_t first = completion_first_choice(completion, index);
    const Prompt *prompt = &completion->exchange.prompts.items[first];
    size_t scored = completion->choices[first].scores.size / sizeof(Sampled);

    return prompt->scores_prompt && scored + 1 < prompt->token_count;
}

static Status append_text(Buffer *buffer, const char *text)
{
    return buffer_append(buffer, text, strlen(text));
}

/* Every chunk starts the same, and to write that for each would double a token's JSON. */
static Status write_chunk_start(Completion *completion)
{
    Buffer *start = &completion->chunk_start;

    TRY(append_text(start, "data: "));
    TRY(append_json(start, completion_heading(completion, completion->dialect->chunk_kind)));
    start->size--; /* The object stays open. */
    return append_text(start, ",\"choices\":");
}

static Status append_chunk_parts(const Completion *completion, json_t *choices, json_t *usage,
                                 Buffer *events)
{
    TRY(buffer_append(events, completion->chunk_start.data, completion->chunk_start.size));
    TRY(append_json(events, json_incref(choices)));
    TRY(append_text(events, ",\"usage\":"));
    TRY(json_is_null(usage) ? append_text(events, "null")
                            : append_json(events, json_incref(usage)));
    return append_text(events, "}\n\n");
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

static json_t *usage_of_chunk(const Completion *completion, size_t index, size_t generated)
{
    const Parameters *parameters = &completion->parameters;

    if (completion->unsent_endings == 0 && parameters->usage_place == USAGE_WITH_LAST_CHOICE) {
        return completion_usage(completion);
    }
    return parameters->has_running_usage ? completion_choice_usage(completion, index, generated)
                                         : json_null();
}

/* All at once and in order: OpenAI's Python library numbers the choices as it first meets them. */
static Status append_openings(Completion *completion, Buffer *events)
{
    const Dialect *dialect = completion->dialect;

    if (completion->has_opened || dialect->write_opening == NULL) {
        return success();
    }
    completion->has_opened = true;

    for (size_t index = 0; index < completion->exchange.prompts.count; index++) {
        TRY(append_chunk(completion, json_pack("[o]", dialect->write_opening(completion, index)),
                         usage_of_chunk(completion, index, 0), events));
    }
    return success();
}

static Status append_news(Completion *completion, size_t index, Buffer *events)
{
    ChoiceState *choice = &completion->choices[index];

    choice->has_news = false;
    completion->unsent_endings -= choice->finish != FINISH_NONE;

    meter_start(completion->request);
    json_t *choices = json_pack("[o]", completion->dialect->write_chunk(completion, index));
    return meter_stop(append_chunk(completion, choices,
                                   usage_of_chunk(completion, index, choice->token_count), events));
}

static Status send_events(Completion *completion)
{
    Buffer *events = &completion->events;
    Status status = stream_send(completion->request, text_of_buffer(events));

    if (events->size > SMALL_RESPONSE_SIZE) {
        buffer_free(events);
    }
    events->size = 0;
    return status;
}

Status completion_send_news(Completion *completion)
{
    for (size_t index = 0; index < completion->exchange.prompts.count; index++) {
        if (!completion->choices[index].has_news || awaits_scores(completion, index)) {
            continue;
        }
        TRY(append_openings(completion, &completion->events));
        TRY(append_news(completion, index, &completion->events));

        if (completion->events.size > BATCH_SIZE) {
            TRY(send_events(completion));
        }
        if (!stream_is_flushed(completion->request)) {
            return success();
        }
    }

    /* The last chunks go out together with the end. */
    return completion->exchange.unfinished > 0 ? send_events(completion) : success();
}

static Status send_answers(Completion *completion)
{
    TRY(write_chunk_start(completion));

    for (;;) {
        TRY(stream_flush(completion->request));
        TRY(completion_send_news(completion));

        if (stream_is_flushed(completion->request)) {
            if (completion->exchange.unfinished == 0) {
                return success();
            }
            TRY(completion_receive(completion));
        }
    }
}

static Status send_end(Completion *completion, Status status)
{
    Buffer *events = &completion->events;

    if (failed(status)) {
        TRY(append_event(events, error_object(http_code_of(status), status)));
    } else if (completion->parameters.usage_place == USAGE_IN_OWN_CHUNK) {
        TRY(append_chunk(completion, json_array(), completion_usage(completion), events));
    }
    TRY(append_text(events, "data: [DONE]\n\n"));
    TRY(send_events(completion));
    return stream_flush(completion->request);
}

Status completion_stream(Completion *completion)
{
    Status status = send_answers(completion);

    /* A client that has gone, or stopped reading, would not take an error either. */
    if (status.code == STATUS_CANCELLED && !stream_is_flushed(completion->request)) {
        return status;
    }
    TRY(stream_flush(completion->request));
    return send_end(completion, status);
}
