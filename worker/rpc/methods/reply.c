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

Status reply_start_sending(Call *call, Reply *reply, Wire__GenerateResponse *response)
{
    size_t most = reply_part_count(reply) - reply->first_unsent + 1;
    Wire__ToolCall *calls = calloc(most, sizeof *calls);
    Status status = out_of_memory("an answer");

    response->tool_calls = calloc(most, sizeof(Wire__ToolCall *));
    if (calls != NULL && response->tool_calls != NULL) {
        for (PartDelta delta; reply_take_delta(reply, &delta);) {
            if (delta.part->kind == PART_CALL) {
                size_t index = response->n_tool_calls++;
                response->tool_calls[index] = call_to_wire(&delta, &calls[index]);
            } else if (delta.part->kind == PART_REASONING) {
                response->reasoning = text_to_wire(delta.text);
            } else {
                response->text = text_to_wire(delta.text);
            }
        }
        status = call_start_sending(call, &response->base);
    }

    free(response->tool_calls);
    free(calls);
    return status;
}
