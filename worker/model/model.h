/* Joins the loader to the engine. The library, the server and the command line all start here. */
#pragma once

#include "loader/adapter_files.h"
#include "loader/chat/format.h"
#include "loader/model_files.h"
#include "loader/tokenizer/tokenizer.h"
#include "worker/engine/adapters.h"
#include "worker/text/text_decoder.h"

typedef struct {
    const char *name;   /* A folder, or a hub name in the Hugging Face cache. */
    const char *device; /* NULL means "auto". */
    size_t threads;
    EngineOptions engine; /* Without `page_hash`. */
    bool lacks_prefix_cache;
    Progress progress;
    Text chat_template; /* If it is not empty, it takes the place of the model's own. */
} ModelOptions;

/* Apart from what engine.h says of the engine, any thread may use it. */
typedef struct {
    Backend *backend;
    Engine *engine;
    Tokenizer *tokenizer; /* NULL if the folder has none. */
    ChatFormat *chat_format;
    Digest digest;
} Model;

/* On failure there is nothing to close. */
Status model_open(const ModelOptions *options, Model *model);
void model_close(Model *model);

/* Reads an adapter onto the device. The caller then binds it to a name in the engine. */
AdapterRead model_read_adapter(const Model *model, const AdapterSource *source);

Status model_require_tokenizer(const Model *model);

/* Both append, and fail if there is no tokenizer. */
Status model_encode(const Model *model, Text text, bool with_template, IdList *tokens);
Status model_decode(const Model *model, const uint32_t *tokens, size_t count,
                    SpecialTokens special_tokens, Buffer *text);

/* Renders a chat and encodes it. `format` is the adapter's, or NULL. */
Status model_encode_chat(const Model *model, const Chat *chat, const ChatFormat *format,
                         Buffer *text, IdList *tokens);

/* NULL if there is no tokenizer. */
const Vocabulary *model_vocabulary(const Model *model);
