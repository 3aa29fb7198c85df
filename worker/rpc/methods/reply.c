#include "worker/rpc/methods/reply.h"

#include <stdlib.h>

static Wire__ToolCall *call_to_wire(const PartDelta *delta, Wire__ToolCall *call)
{
    wire__tool_call__init(call);
    call->index = (uint32_t)delta->part->call_index;
    call->arguments_json = text_to_wire(delta->text);
    if (delta->is_first) {
        call->id = string_to_wire(delta->part->id);
        call->name = string_to_wire(delta->part->name);
    }
    return call;
}

/* `calls` has room for each part of the reply that is unsent. */
static Status take_deltas(Reply *reply, Wire__ToolCall *calls, JoinedDeltas *joined,
                          Wire__GenerateResponse *response)
{
    for (PartDelta delta; reply_take_delta(reply, &delta);) {
        if (delta.part->kind == PART_CALL) {
            size_t index = response->n_tool_calls++;
            response->tool_calls[index] = call_to_wire(&delta, &calls[index]);
        } else {
            TRY(joined_deltas_add(joined, &delta));
        }
    }
    response->reasoning = text_to_wire(text_of_buffer(&joined->texts[PART_REASONING]));
    response->text = text_to_wire(text_of_buffer(&joined->texts[PART_TEXT]));
    return success();
}

Status reply_start_sending(Call *call, Reply *reply, Wire__GenerateResponse *response)
{
    size_t most = reply_part_count(reply) - reply->first_unsent + 1;
    Wire__ToolCall *calls = calloc(most, sizeof *calls);
    JoinedDeltas joined = {0};

    response->tool_calls = calloc(most, sizeof(Wire__ToolCall *));
    Status status = calls != NULL && response->tool_calls != NULL
                        ? take_deltas(reply, calls, &joined, response)
                        : out_of_memory("an answer");
    if (!failed(status)) {
        status = call_start_sending(call, &response->base);
    }

    joined_deltas_free(&joined);
    free(response->tool_calls);
    free(calls);
    return status;
}
