/* A stream whose events follow the parts of its one reply, as Responses' and Anthropic's do. */
#include "worker/http/completion.h"

Status completion_add_parts(Completion *completion, const PartEvents *events)
{
    Reply *reply = exchange_reply(&completion->exchange, 0);

    for (PartDelta delta; reply_take_delta(reply, &delta);) {
        size_t index = (size_t)(delta.part - reply_part(reply, 0));

        if (delta.is_first) {
            TRY(index > 0 ? events->close(completion, index - 1) : success());
            TRY(events->open(completion, index));
        }
        if (delta.text.size > 0) {
            TRY(events->extend(completion, index, delta.text));
        }
    }
    return completion->choices[0].finish != FINISH_NONE
               ? events->close(completion, reply_part_count(reply) - 1)
               : success();
}
