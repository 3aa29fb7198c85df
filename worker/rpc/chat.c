#include "worker/rpc/chat.h"

#include "worker/rpc/wire.h"

Status chat_from_wire(const Wire__Chat *wire, Charge *charge, Chat *chat)
{
    chat->omits_generation_prompt = wire->omit_generation_prompt;
    chat->continues_final_message = wire->continue_final_message;

    for (size_t index = 0; index < wire->n_messages; index++) {
        TRY(chat_add_message(chat, text_from_wire(wire->messages[index]->role),
                             text_from_wire(wire->messages[index]->content)));
    }
    if (wire->variables_json.len == 0) {
        return success();
    }
    if (wire->variables_json.len > MAX_CONFIG_SIZE) {
        return failure(STATUS_INVALID_ARGUMENT, "'variables_json' is over the limit of %zu MiB",
                       MAX_CONFIG_SIZE / MEBIBYTE);
    }

    Text text = text_from_wire(wire->variables_json);
    size_t tree_size = 0;

    TRY(status_within("'variables_json'", json_check_values(text, &tree_size)));
    TRY(charge_cover(charge, tree_size));
    return status_within("'variables_json'",
                         json_parse_object(text, JSON_ALLOW_NUL, &chat->variables));
}
