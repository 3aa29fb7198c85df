#include "worker/serving/pooling/embedding_text.h"

#include <string.h>

enum {
    MAX_PROMPT_NAME = 255
};

static Status find_prompt(const EmbeddingSettings *settings, const EmbedOptions *options,
                          Text *prompt)
{
    Text given = options->prompt_name;
    char name[MAX_PROMPT_NAME + 1];

    if (!options->has_prompt_name) {
        return embedding_prompt(settings, NULL, prompt);
    }

    snprintf(name, sizeof name, "%.*s", (int)smaller(given.size, MAX_PROMPT_NAME), given.data);
    if (strlen(name) < given.size) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "'prompt_name' must have at most %d bytes, and no NUL", MAX_PROMPT_NAME);
    }
    return embedding_prompt(settings, name, prompt);
}

/* A special token after the prompt, such as EOS, will follow the text and not the prompt. */
static Status count_prompt_tokens(EmbeddingText *text)
{
    IdList tokens = {0};
    Status status =
        text_format_encode(text->format, text->prompt, text->with_special_tokens, &tokens);

    if (!failed(status) && tokens.count > 0) {
        TokenBytes last =
            vocabulary_entry(text_format_vocabulary(text->format), tokens.items[tokens.count - 1]);

        text->skipped_tokens = tokens.count - (last.special_size > 0);
    }
    id_list_free(&tokens);
    return status;
}

Status embedding_text_choose(const EmbeddingSettings *settings, const EmbedOptions *options,
                             EmbeddingText *text)
{
    TRY(status_about("prompt_name", find_prompt(settings, options, &text->prompt)));
    text->wraps_in_chat = settings->wraps_in_chat;

    return settings->skips_prompt && !text->wraps_in_chat && text->prompt.size > 0
               ? count_prompt_tokens(text)
               : success();
}

static Status encode_as_chat(const EmbeddingText *text, Text content, Chat *chat,
                             TokenLimits limits, IdList *tokens)
{
    if (text->prompt.size > 0) {
        TRY(chat_add_message(chat, text_of("system"), text->prompt));
    }
    TRY(chat_add_message(chat, text_of("user"), content));
    return chat_prompt_tokens(&(ChatRequest){text->format, chat}, limits, tokens);
}

static Status encode_after_prompt(const EmbeddingText *text, Text content, Buffer *joined,
                                  TokenLimits limits, IdList *tokens)
{
    if (text->prompt.size > 0) {
        TRY(buffer_append(joined, text->prompt.data, text->prompt.size));
        TRY(buffer_append(joined, content.data, content.size));
        content = text_of_buffer(joined);
    }
    return text_format_encode_within(text->format, content, text->with_special_tokens, limits,
                                     tokens);
}

Status embedding_text_encode(const void *context, Text content, TokenLimits limits, IdList *tokens)
{
    const EmbeddingText *text = context;
    Chat chat = {.omits_generation_prompt = true};
    Buffer joined = {0};
    Status status = text->wraps_in_chat
                        ? encode_as_chat(text, content, &chat, limits, tokens)
                        : encode_after_prompt(text, content, &joined, limits, tokens);

    chat_free(&chat);
    buffer_free(&joined);
    return status;
}
