/* Gathers the prompts of one request, tokenizing those that come as text. */
#pragma once

#include "worker/engine/generation/generation.h"
#include "worker/model/model.h"
#include "worker/text/chat/chat_prompt.h"

/* As many tokens as leave room for the answer. */
#define TRUNCATE_TO_FIT SIZE_MAX

/* A text is tokenized this far past the context, so that its refusal can say how long it is. */
#define COUNTED_PAST_CONTEXT 8192

/* One prompt, as a caller gives it. Without a text or a chat, the tokens are the settings'. */
typedef struct {
    const Prompt *settings; /* Without its vocabulary and end tokens, which are the format's. */
    TextFormat *format;     /* Of the adapter that it names. */

    const Text *text;
    bool omits_special_tokens; /* For a text: leave out what the post-processor adds. */
    const Chat *chat;
    size_t truncation; /* Keep only the last so many tokens; 0 keeps all. */

    const AnswerShape *shape; /* NULL: the settings' own constraint and syntax, if any. */
} PromptInput;

/* What one Prompt points to. */
typedef struct {
    IdList tokens;
    Buffer adapter;
    Buffer stops; /* Of Text. */
    TextFormat *format;
    const CallFormat *call_format; /* As in ChatPrompt. */
} PromptStorage;

/* Zeroed, it can be destroyed. */
typedef struct {
    Prompt *items;
    PromptStorage *storage;
    AnswerRules *rules;
    size_t count;
    double arrival;
    bool has_overflow; /* The engine will refuse one as too long, so later ones get no tokens. */
    size_t generation_size; /* What prompts_charge_generation has charged. */

    /* Prompts that ask for values depend on their adapter's score head, which had these labels. */
    size_t adapter_label_count;
} Prompts;

/* Makes room for `capacity` prompts, if the model could ever take that many. */
Status prompts_create(const Model *model, size_t capacity, Prompts *prompts);
void prompts_destroy(Prompts *prompts);

/*
 * Copies the settings, their tokens and their adapter's name, and shares the format. A text that is
 * far too long is refused here, as soon as that is sure, unless it is to be truncated. A grammar is
 * compiled here too.
 */
Status prompts_add(Prompts *prompts, const Model *model, const PromptInput *input);

/*
 * Adds another choice for the prompt added last, and copies none of its tokens. It gets the next
 * seed, so that the first choice is what n = 1 gives. Only the first scores the prompt.
 */
void prompts_add_choice(Prompts *prompts);

/* After the last prompt, tells the thread's MemoryTracker what the engine will hold for them. */
Status prompts_charge_generation(Prompts *prompts, const Model *model);

/* `index` is that of a prompt's first choice. */
bool prompts_was_truncated(const Prompts *prompts, size_t index);

/* For the prompt added last, which had none. The string itself is not copied. */
Status prompts_add_stop(Prompts *prompts, Text stop);

/* Reads vLLM's truncate_prompt_tokens, where -1 is as many as fit. */
Status truncation_of(int64_t truncate_prompt_tokens, size_t *truncation);

/* Reads vLLM's cache_salt. An empty one is none. */
Status salt_of(Text cache_salt, Digest *salt);

/*
 * Keeps a sequence's pages for those with the same client certificate and end user. The first may
 * be NULL or all zeros, and the second empty. prompts_add then shares a chat's system prompt and
 * tools.
 */
Status scope_set_caller(Scope *scope, const Digest *certificate, Text user);

GenerationRequest prompts_request(const Prompts *prompts, Listener listen, void *context);
