/* How a model or an adapter wants a conversation written: its template and its special tokens. */
#pragma once

#include "loader/adapter_roots.h"
#include "loader/json.h"

/* It never changes, and any thread may share and release it. */
typedef struct ChatFormat ChatFormat;

typedef struct {
    json_t *messages;  /* A list of objects. */
    json_t *variables; /* More for the template, such as enable_thinking; or NULL. */
    bool omits_generation_prompt;
} Chat;

/* For a chat that starts zeroed and owns its JSON. */
Status chat_add_message(Chat *chat, Text role, Text content);
void chat_free(Chat *chat);

/*
 * Files that are malformed, or outside an adapter's `roots`, give a format that fails to render:
 * only chat needs them. A model always gets a format, for its special tokens. An adapter gets NULL
 * if it has no template. `roots` may be NULL.
 */
Status chat_format_of_model(const char *folder, Text template, ChatFormat **format);
Status chat_format_of_adapter(const char *folder, const AdapterRoots *roots, ChatFormat **format);
Status chat_format_of_template(Text source, ChatFormat **format);

/* Both accept NULL. */
ChatFormat *chat_format_share(ChatFormat *format);
void chat_format_release(ChatFormat *format);

/* In both, what the adapter's format lacks comes from the model's. `own` may be NULL. */
Status chat_render(const ChatFormat *own, const ChatFormat *model, const Chat *chat, Buffer *text);
Text chat_end_token(const ChatFormat *own, const ChatFormat *model);

/* Its template, special tokens and tokenizer class, under tokenizer_config.json's names. */
Status chat_format_describe(const ChatFormat *format, json_t **config);
