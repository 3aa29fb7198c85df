/* How a model or an adapter wants a conversation written: its template and its special tokens. */
#pragma once

#include "common/hash.h"
#include "common/json/json.h"
#include "worker/text/tokenizer/spans.h"

/* A zeroed ChatFormat is safe to free. */
typedef struct ChatFormat {
    /* If a model's template could not be read, every rendering fails with this status. */
    Status fault;

    Buffer source; /* The template's source is empty if this folder has no template. */

    /* The template named "tool_use" serves chats that have tools. It may be empty. */
    Buffer tool_source;

    json_t *special_tokens; /* Maps a role, such as "eos_token", to its spelling. */
    Buffer tokenizer_class;

    /* An adapter's format falls back on the model's. In the model's own format this is NULL. */
    const struct ChatFormat *model;
} ChatFormat;

typedef struct {
    Text template; /* The contents of chat_template.jinja, which override the config's template. */

    /* The contents of additional_chat_templates/tool_use.jinja, which also override the config. */
    Text tool_template;

    const json_t *tokenizer_config; /* The parsed tokenizer_config.json, or NULL. */
    json_t *named_tokens;           /* TokenizerConfig.named, or NULL. */

    /* The parsed chat_template.json, or NULL. It counts only if nothing else has a template. */
    const json_t *processor_config;
} ChatFormatFiles;

/* `model` is NULL when making the model's own format. Free `format` even after a failure. */
Status chat_format_create(const ChatFormatFiles *files, const ChatFormat *model,
                          ChatFormat *format);
void chat_format_free(ChatFormat *format);

/* Checks the syntax of the format's own templates. */
Status chat_format_check(const ChatFormat *format);

/* Hashes what the format's renderings depend on: its templates, and the special tokens in them. */
void chat_format_hash(const ChatFormat *format, Hash *hash);

/* Returns the source of the template that renders a chat with tools, or one without. */
Text chat_format_source(const ChatFormat *format, bool has_tools);

/* Returns the spelling of "eos_token", or an empty text if there is none. */
Text chat_end_token(const ChatFormat *format);

/* Makes a tokenizer_config.json with the format's template, special tokens and tokenizer class. */
Status chat_format_describe(const ChatFormat *format, json_t **config);

typedef struct {
    json_t *messages;  /* A JSON list of objects. */
    json_t *variables; /* Extra template variables, such as enable_thinking, or NULL. */
    bool omits_generation_prompt;

    /* The prompt ends inside the last message, and opens no new turn. */
    bool continues_final_message;

    /* The tokenizer adds its own special tokens, such as BOS, to those that the template writes. */
    bool adds_special_tokens;

    json_t *tools;              /* The tools as the client sent them, or NULL. */
    bool parses_special_tokens; /* A special token that the chat spells out becomes that token. */
    json_t *documents;          /* The documents as the client sent them, or NULL. */

    /* The exact digits of the long numbers in the chat's JSON (see long_numbers.h), or NULL. */
    json_t *long_numbers;

    /*
     * For each message, the spans of its content that the worker itself wrote, and so trusts. The
     * pointer may be NULL.
     */
    const Spans *own_content;
} Chat;

/* Appends a message to a chat that started zeroed and owns its JSON. */
Status chat_add_message(Chat *chat, Text role, Text content);
void chat_free(Chat *chat);

/* Returns a copy that has its own references to the same JSON. Free the copy with chat_free. */
Chat chat_share(const Chat *chat);

/*
 * Checks a message's `tool_calls`, or one call, and parses the `arguments` in place: clients send
 * those as strings, and templates expect objects. Arguments that begin an object and do not parse,
 * as when an answer was cut off, become {"invalid_json": TEXT}. For `room` and `long_numbers`, see
 * json_parse_embedded.
 */
Status chat_parse_calls(json_t *message, size_t *room, json_t *long_numbers);
Status chat_parse_call(json_t *call, size_t *room, json_t *long_numbers);

struct Writing; /* See writing.h. */

/*
 * Both functions render a chat into a result that must start empty. chat_write also records which
 * bytes are trusted to spell special tokens.
 */
Status chat_write(const ChatFormat *format, const Chat *chat, struct Writing *writing);
Status chat_render(const ChatFormat *format, const Chat *chat, Buffer *text);
