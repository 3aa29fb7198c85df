/* Tokenize and Detokenize. Neither needs the engine's thread. */
#include "worker/rpc/methods/chat.h"
#include "worker/rpc/methods/methods.h"
#include "worker/rpc/methods/wire.h"
#include "worker/text/chat/chat_prompt.h"

static Status find_format(const Serving *serving, ProtobufCBinaryData name, TextFormat **format)
{
    char adapter[MAX_ADAPTER_NAME + 1];

    TRY(string_from_wire(name, "adapter", MAX_ADAPTER_NAME, adapter));
    return catalogue_find(serving->catalogue, adapter, format);
}

static Status encode(const Model *model, const TextFormat *format,
                     const Wire__TokenizeRequest *request, ChatPrompt *prompt)
{
    if (request->chat == NULL) {
        return text_format_encode(format, text_from_wire(request->text),
                                  !request->omit_special_tokens, &prompt->tokens);
    }
    if (request->text.len > 0) {
        return failure(STATUS_INVALID_ARGUMENT, "the request has both 'text' and 'chat'");
    }

    Chat chat = {0};
    bool forbids_calls = request->chat->tool_choice == WIRE__CHAT__TOOL_CHOICE__TOOL_CHOICE_NONE;
    ChatRequest wanted = {format, &chat, model->rulebook.call_format, forbids_calls};
    Status status = chat_from_wire(request->chat, &chat);

    if (!failed(status)) {
        status = chat_prompt_encode(&wanted, (TokenLimits){0}, prompt);
    }
    chat_free(&chat);
    return status;
}

Status handle_tokenize(const Serving *serving, Call *call, const void *message)
{
    const Wire__TokenizeRequest *request = message;
    TextFormat *format = NULL;
    MemoryAccount memory;
    ChatPrompt prompt = {0};

    TRY(find_format(serving, request->adapter, &format));
    charge_start_account(&memory, &call->bill);
    Status status = memory_account_stop(encode(serving->model, format, request, &prompt));
    text_format_release(format);

    if (!failed(status)) {
        Wire__TokenizeResponse response = WIRE__TOKENIZE_RESPONSE__INIT;
        response.n_tokens = prompt.tokens.count;
        response.tokens = prompt.tokens.items;
        response.text = text_to_wire(text_of_buffer(&prompt.text));
        status = call_reply(call, &response.base);
    }

    chat_prompt_free(&prompt);
    memory_account_close(&memory);
    return status;
}

Status handle_detokenize(const Serving *serving, Call *call, const void *message)
{
    const Wire__DetokenizeRequest *request = message;
    TextFormat *format = NULL;
    MemoryAccount memory;
    Buffer text = {0};

    TRY(find_format(serving, request->adapter, &format));
    charge_start_account(&memory, &call->bill);
    Status status = memory_account_stop(
        model_decode(serving->model, format, (TokenSet){request->tokens, request->n_tokens},
                     request->keep_special_tokens ? SPECIAL_KEEP : SPECIAL_SKIP, &text));
    text_format_release(format);

    if (!failed(status)) {
        Wire__DetokenizeResponse response = WIRE__DETOKENIZE_RESPONSE__INIT;
        response.text = text_to_wire(text_of_buffer(&text));
        status = call_reply(call, &response.base);
    }

    buffer_free(&text);
    memory_account_close(&memory);
    return status;
}
