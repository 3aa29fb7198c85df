#include "worker/http/pooling/input_field.h"

#define INPUT_KINDS "a string, a list of token ids, or a list of either"

static bool has_many_inputs(const json_t *input)
{
    return json_is_array(input) && !json_is_number(json_array_get(input, 0));
}

static Status read_input(const void *context, size_t index, PoolingInput *input)
{
    const PoolingCall *call = context;
    const json_t *field = json_field(call->body, "input");
    const json_t *given = has_many_inputs(field) ? json_array_get(field, index) : field;

    if (json_is_string(given)) {
        *input = (PoolingInput){INPUT_TEXT, json_text(given)};
        return success();
    }

    input->kind = INPUT_TOKENS;
    return read_ids(call->body, "input", given, INPUT_KINDS, &input->tokens);
}

static Status share_chat(const void *chat, size_t index, PoolingInput *input)
{
    (void)index;
    *input = (PoolingInput){INPUT_CHAT, .chat = chat_share(chat)};
    return success();
}

static Status read_messages(PoolingCall *call)
{
    TRY(inputs_read_chat(call->body, call->request->long_numbers, &call->chat));
    call->chat.omits_generation_prompt =
        !json_is_true(json_field(call->body, "add_generation_prompt"));
    call->pooling.inputs = (PoolingInputs){1, share_chat, &call->chat, "messages"};
    return success();
}

Status input_field_read(PoolingCall *call)
{
    const json_t *input = json_field(call->body, "input");

    if (json_field(call->body, "messages") != NULL) {
        return read_messages(call);
    }
    if (!json_is_string(input) && !json_is_array(input)) {
        return json_wrong_field(call->body, "input", INPUT_KINDS);
    }
    call->pooling.inputs = (PoolingInputs){has_many_inputs(input) ? json_array_size(input) : 1,
                                           read_input, call, "input"};
    return success();
}
