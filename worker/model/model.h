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
    EngineOptions engine; /* model_open() sets `page_hash` itself. */
    bool lacks_prefix_cache;
    Progress progress;
    Text chat_template;            /* Unless it is empty, this replaces the model's own template. */
    const CallFormat *call_format; /* Rulebook describes this field and the next. */
    bool separates_reasoning;
} ModelOptions;

/* An open model. Any thread may use it, within the rules that engine.h gives for the engine. */
typedef struct {
    Backend *backend;
    Engine *engine;
    TextFormat *format;
    Digest digest;
    Rulebook rulebook;
    Status embedding_fault; /* If this is a failure, embeddings are refused with it. */
} Model;

/* On failure there is nothing to close. */
Status model_open(const ModelOptions *options, Model *model);
void model_close(Model *model);

/* Reads and packs an adapter. The caller then hands the result to the engine: see swap_in.h. */
AdapterRead model_read_adapter(const Model *model, const AdapterSource *source);

/*
 * Works like model_read_adapter(), and also reads the adapter's tokenizer and template from the
 * same version of its folder. `format` must start as NULL, and the caller releases it whether or
 * not this succeeds.
 */
AdapterRead model_read_adapter_and_format(const Model *model, const AdapterSource *source,
                                          TextFormat **format);

/* Appends the tokens' text to `text`. It fails if the format has no tokenizer. */
Status model_decode(const Model *model, const TextFormat *format, TokenSet tokens,
                    SpecialTokens special_tokens, Buffer *text);
