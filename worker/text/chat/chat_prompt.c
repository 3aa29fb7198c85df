#include "worker/text/chat/chat_prompt.h"

#include "worker/text/chat/fitting.h"

/* U+FFFC, the object replacement character. */
#define STAND_IN_MESSAGE "\xEF\xBF\xBC"

Status chat_prompt_encode(const ChatRequest *request, TokenLimits limits, ChatPrompt *prompt)
{
    FittedChat fitted;
    Status status = chat_fit(request, &fitted);

    if (!failed(status)) {
        status = text_format_encode_chat(request->format, &fitted.chat, limits, &prompt->text,
                                         &prompt->tokens);
    }
    prompt->call_format = fitted.call_format;
    fitted_chat_free(&fitted);
    return status;
}

void chat_prompt_free(ChatPrompt *prompt)
{
    buffer_free(&prompt->text);
    id_list_free(&prompt->tokens);
}

Status chat_prompt_tokens(const ChatRequest *request, TokenLimits limits, IdList *tokens)
{
    ChatPrompt prompt = {0};
    Status status = chat_prompt_encode(request, limits, &prompt);

    *tokens = prompt.tokens;
    buffer_free(&prompt.text);
    return status;
}

/* Returns the leading system messages and a placeholder user message, or NULL if out of memory. */
static json_t *stand_in_messages(const json_t *messages)
{
    json_t *list = json_array();

    for (size_t index = 0; index < json_array_size(messages); index++) {
        json_t *message = json_array_get(messages, index);

        if (!name_in(json_text(json_field(message, "role")).data, "system developer")) {
            break;
        }
        json_list_append(&list, json_incref(message));
    }
    json_list_append(&list, json_pack("{ss ss}", "role", "user", "content", STAND_IN_MESSAGE));
    return list;
}

static size_t count_common_start(const IdList *first, const IdList *second)
{
    size_t count = 0;

    while (count < smaller(first->count, second->count) &&
           first->items[count] == second->items[count]) {
        count++;
    }
    return count;
}

/*
 * A template may put the system prompt and the tools anywhere, even inside the first user's turn.
 * So the preamble is what the chat has in common with one that lacks its conversation.
 */
Status chat_prompt_count_preamble(const ChatRequest *request, const IdList *tokens, size_t *count)
{
    const Chat *chat = request->chat;
    Chat stand_in = {stand_in_messages(chat->messages),
                     chat->variables,
                     .adds_special_tokens = chat->adds_special_tokens,
                     .tools = chat->tools,
                     .parses_special_tokens = chat->parses_special_tokens,
                     .long_numbers = chat->long_numbers};
    ChatRequest other = *request;
    ChatPrompt prompt = {0};

    other.chat = &stand_in;
    Status status = stand_in.messages != NULL
                        ? chat_prompt_encode(&other, (TokenLimits){0}, &prompt)
                        : out_of_memory("a chat");

    *count = count_common_start(tokens, &prompt.tokens);
    json_decref(stand_in.messages);
    chat_prompt_free(&prompt);

    /* A template that raises an error for the stand-in leaves no preamble. */
    bool has_raised = status.code == STATUS_INVALID_ARGUMENT || status.code == STATUS_UNIMPLEMENTED;
    return has_raised ? success() : status;
}
