/* A completion's delta, as the events of a stream. */
#include "worker/http/completion.h"
#include "worker/http/openai/routed_experts.h"
#include "worker/http/server/stream.h"

/*
 * Chunks are made and sent in small batches, whose memory is outside the budget. So a spent budget
 * cannot end a stream, and what a slow reader has yet to read waits in the mailbox.
 */
#define UNCHARGED_FOR_CHUNKS (4 * SMALL_RESPONSE_SIZE)
#define BATCH_SIZE (SMALL_RESPONSE_SIZE / 2)

/* A choice's first chunk has its prompt's scores, which come with that prompt's first choice. */
static bool awaits_scores(const Completion *completion, size_t index)
{
    size_t first = completion_first_choice(completion, index);
    const Prompt *prompt = &completion->exchange.prompts.items[first];
    size_t scored = completion->choices[first].scores.size / sizeof(Sampled);

    return prompt->scores_prompt && scored + 1 < prompt->token_count;
}

static Status append_delta(Completion *completion, size_t index)
{
    ChoiceState *choice = &completion->choices[index];

    choice->has_delta = false;
    completion->unsent_endings -= choice->finish != FINISH_NONE;
    return completion->dialect->framing->add_delta(completion, index);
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

Status completion_send_delta(Completion *completion)
{
    for (size_t index = 0; index < completion->exchange.prompts.count; index++) {
        if (!completion->choices[index].has_delta || awaits_scores(completion, index) ||
            completion_awaits_experts(completion, index)) {
            continue;
        }
        TRY(append_delta(completion, index));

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

static Status send_answers(Completion *completion, MemoryAccount *chunks)
{
    const Framing *framing = completion->dialect->framing;

    TRY(framing->begin != NULL ? framing->begin(completion) : success());

    for (;;) {
        TRY(stream_flush(completion->request));
        TRY(completion_send_delta(completion));

        if (stream_is_flushed(completion->request)) {
            if (completion->exchange.unfinished == 0) {
                return success();
            }
            memory_account_settle(chunks);
            TRY(completion_receive(completion));
        }
    }
}

static Status send_end(Completion *completion, Status status)
{
    TRY(completion->dialect->framing->end(completion, status));
    TRY(send_events(completion));
    return stream_flush(completion->request);
}

static Status send_stream(Completion *completion, MemoryAccount *chunks)
{
    Status status = memory_account_explain(chunks, send_answers(completion, chunks));

    status = memory_account_explain(&completion->request->memory, status);
    if (failed(status)) {
        completion->request->code = http_code_of(status);
        record_note_failure(&completion->request->record, &status);
    }

    /* A client that has gone, or stopped reading, would not take an error either. */
    if (status.code == STATUS_CANCELLED && !stream_is_flushed(completion->request)) {
        return status;
    }
    TRY(stream_flush(completion->request));
    return send_end(completion, status);
}

Status completion_stream(Completion *completion)
{
    Bill bill = {&completion->serving->budgets->request_bytes};
    MemoryAccount chunks;

    memory_account_open(&chunks, &bill, UNCHARGED_FOR_CHUNKS, STATUS_INVALID_ARGUMENT);
    memory_account_start(&chunks);
    Status status = memory_account_stop(send_stream(completion, &chunks));

    memory_account_close(&chunks);
    return status;
}
