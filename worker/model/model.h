/* Joins the loader to the engine. The library, the server and the command line all start here. */
#pragma once

#include "loader/adapter/adapter_files.h"
#include "loader/model/model_files.h"
#include "worker/constraints/answer_rules.h"
#include "worker/engine/adapters/swap_in.h"
#include "worker/engine/generation/prompt.h"
#include "worker/text/chat/text_format.h"

typedef struct {
    const char *name;   /* A folder, or a hub name in the Hugging Face cache. */
    const char *device; /* NULL means "auto". */
    size_t threads;
    EngineOptions engine; /* Without `page_hash`. */
    bool lacks_prefix_cache;
    Progress progress;
    Text chat_template;            /* If it is not empty, it takes the place of the model's own. */
    const CallFormat *call_format; /* These two are as in Rulebook. */
    bool separates_reasoning;
} ModelOptions;

/* Apart from what engine.h says of the engine, any thread may use it. */
typedef struct {
    Backend *backend;
    Engine *engine;
    TextFormat *format;
    Digest digest;
    Rulebook rulebook;
} Model;

/* On failure there is nothing to close. */
Status model_open(const ModelOptions *options, Model *model);
void model_close(Model *model);

/* Reads and packs an adapter. The caller goes on as arrival.h says. */
AdapterRead model_read_adapter(const Model *model, const AdapterSource *source);

/*
 * The same with its tokens and template, all from one version of its folder. `format` starts as
 * NULL, and the caller releases it whether or not this succeeds.
 */
AdapterRead model_read_adapter_and_format(const Model *model, const AdapterSource *source,
                                          TextFormat **format);

/* Appends. Fails if the format has no tokenizer. */
Status model_decode(const Model *model, const TextFormat *format, TokenSet tokens,
                    SpecialTokens special_tokens, Buffer *text);
