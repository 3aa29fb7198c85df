/* Tokenize and Detokenize. Neither needs the engine's thread. */
#include "worker/rpc/chat.h"
#include "worker/rpc/methods.h"
#include "worker/rpc/wire.h"

static Status encode_chat(const Serving *serving, const Wire__TokenizeRequest *request,
                          Buffer *text, IdList *tokens)
{
    char adapter[MAX_ADAPTER_NAME + 1];
    ChatFormat *format = NULL;
    Chat chat = {0};

    if (request->text.len > 0) {
        return failure(STATUS_INVALID_ARGUMENT, "the request has both 'text' and 'chat'");
    }
    TRY(string_from_wire(request->adapter, "adapter", MAX_ADAPTER_NAME, adapter));
    TRY(catalogue_find(serving->catalogue, adapter, &format));

    Status status = chat_from_wire(request->chat, &chat);
    if (!failed(status)) {
        status = model_encode_chat(serving->model, &chat, format, text, tokens);
    }
    chat_free(&chat);
    chat_format_release(format);
    return status;
}

Status handle_tokenize(const Serving *serving, Call *call, const void *message)
{
    const Wire__TokenizeRequest *request = message;
    IdList tokens = {0};
    Buffer text = {0};

    Status status = request->chat != NULL
                        ? encode_chat(serving, request, &text, &tokens)
                        : model_encode(serving->model, text_from_wire(request->text),
                                       !request->omit_special_tokens, &tokens);
    if (!failed(status)) {
        Wire__TokenizeResponse response = WIRE__TOKENIZE_RESPONSE__INIT;
        response.n_tokens = tokens.count;
        response.tokens = tokens.items;
        response.text = text_to_wire(text_of_buffer(&text));
        status = call_reply(call, &response.base);
    }

    id_list_free(&tokens);
    buffer_free(&text);
    return status;
}

Status handle_detokenize(const Serving *serving, Call *call, const void *message)
{
    const Wire__DetokenizeRequest *request = message;
    Buffer text = {0};

    Status status =
        model_decode(serving->model, request->tokens, request->n_tokens, SPECIAL_SKIP, &text);
    if (!failed(status)) {
        Wire__DetokenizeResponse response = WIRE__DETOKENIZE_RESPONSE__INIT;
        response.text = text_to_wire(text_of_buffer(&text));
        status = call_reply(call, &response.base);
    }

    buffer_free(&text);
    return status;
}
