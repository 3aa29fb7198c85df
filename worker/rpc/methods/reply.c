#include "worker/rpc/methods/reply.h"

#include <stdlib.h>

static Wire__ToolCall *call_to_wire(const PartNews *news, Wire__ToolCall *call)
{
    wire__tool_call__init(call);
    call->index = (uint32_t)news->part->call_index;
    call->arguments_json = text_to_wire(news->text);
    if (news->is_first) {
        call->id = string_to_wire(news->part->id);
        call->name = string_to_wire(news->part->name);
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
        for (PartNews news; reply_take_news(reply, &news);) {
            if (news.part->kind == PART_CALL) {
                size_t index = response->n_tool_calls++;
                response->tool_calls[index] = call_to_wire(&news, &calls[index]);
            } else if (news.part->kind == PART_REASONING) {
                response->reasoning = text_to_wire(news.text);
            } else {
                response->text = text_to_wire(news.text);
            }
        }
        status = call_start_sending(call, &response->base);
    }

    free(response->tool_calls);
    free(calls);
    return status;
}
