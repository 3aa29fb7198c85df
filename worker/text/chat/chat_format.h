/* How a model or an adapter wants a conversation written: its template and its special tokens. */
#pragma once

#include "common/hash.h"
#include "common/json/json.h"
#include "worker/text/tokenizer/spans.h"

/* Zeroed, it can be freed. */
typedef struct ChatFormat {
    Status fault;           /* Of a model's template, which then fails to render. */
    Buffer source;          /* Empty if it has no template of its own. */
    Buffer tool_source;     /* The one named "tool_use", for chats that have tools; or empty. */
    json_t *special_tokens; /* From a role, such as "eos_token", to its spelling. */
    Buffer tokenizer_class;
    const struct ChatFormat *model; /* In an adapter's: where the rest comes from. */
} ChatFormat;

typedef struct {
    Text template;                  /* chat_template.jinja, which wins over the config's. */
    Text tool_template;             /* additional_chat_templates/tool_use.jinja, which does too. */
    const json_t *tokenizer_config; /* May be NULL, and so may the next. */
    json_t *named_tokens;           /* As in TokenizerConfig. */
} ChatFormatFiles;

/* Free it whether or not this succeeds. `model` is NULL for a model's own. */
Status chat_format_create(const ChatFormatFiles *files, const ChatFormat *model,
                          ChatFormat *format);
void chat_format_free(ChatFormat *format);

/* Fails if one of its own templates is malformed. */
Status chat_format_check(const ChatFormat *format);

/* Hashes all that its renderings depend on: the templates, and the special tokens they name. */
void chat_format_hash(const ChatFormat *format, Hash *hash);

/* The template that renders a chat with tools, or one without. */
Text chat_format_source(const ChatFormat *format, bool has_tools);

/* Empty if there is none. */
Text chat_end_token(const ChatFormat *format);

/* Its template, special tokens and tokenizer class, under tokenizer_config.json's names. */
Status chat_format_describe(const ChatFormat *format, json_t **config);

typedef struct {
    json_t *messages;  /* A list of objects. */
    json_t *variables; /* More for the template, such as enable_thinking; or NULL. */
    bool omits_generation_prompt;
    bool continues_final_message; /* The text ends inside that message, and opens no new turn. */
    bool adds_special_tokens;     /* For the tokenizer, beyond those that the template writes. */
    json_t *tools;                /* As they were sent; or NULL. */
    bool parses_special_tokens;   /* A special token that the chat spells out becomes that token. */
    json_t *documents;            /* As they were sent; or NULL. */
    json_t *long_numbers;         /* The table of long_numbers.h for all of the above; or NULL. */

    /* For each message, the parts of its content that the worker wrote, and so trusts; or NULL. */
    const Spans *own_content;
} Chat;

/* For a chat that starts zeroed and owns its JSON. */
Status chat_add_message(Chat *chat, Text role, Text content);
void chat_free(Chat *chat);

/* A copy with its own references to the same JSON, for chat_free. */
Chat chat_share(const Chat *chat);

/*
 * Checks a message's `tool_calls`, and parses their `arguments`: clients send those as strings, and
 * templates expect objects. Arguments that begin an object and do not parse, as when an answer was
 * cut off, become {"invalid_json": TEXT}. For the other two parameters, see json_parse_embedded.
 */
Status chat_parse_calls(json_t *message, size_t *room, json_t *long_numbers);
Status chat_parse_call(json_t *call, size_t *room, json_t *long_numbers);

struct Writing; /* See writing.h. */

/* The result starts empty. The first also tells the template's bytes from the chat's. */
Status chat_write(const ChatFormat *format, const Chat *chat, struct Writing *writing);
Status chat_render(const ChatFormat *format, const Chat *chat, Buffer *text);
