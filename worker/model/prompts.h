/* Gathers the prompts of one request, tokenizing those that come as text. */
#pragma once

#include "worker/engine/generation/generation.h"
#include "worker/model/model.h"
#include "worker/text/chat/chat_prompt.h"

/* As a truncation, this keeps as many tokens as still leave room for the answer. */
#define TRUNCATE_TO_FIT SIZE_MAX

/* A text is tokenized this far past the context, so that its refusal can say how long it is. */
#define COUNTED_PAST_CONTEXT 8192

/*
 * One prompt, as a caller gives it. If it has neither a text nor a chat, its tokens are those in
 * `settings`.
 */
typedef struct {
    const Prompt *settings; /* Its vocabulary and end tokens are taken from `format`. */
    TextFormat *format;     /* The text format of the adapter that the prompt names. */

    const Text *text;

    /* A text does not get the tokens that the tokenizer adds, such as BOS. */
    bool omits_special_tokens;

    const Chat *chat;
    size_t truncation; /* Keep only the last so many tokens; 0 keeps all. */

    const AnswerShape *shape; /* If this is NULL, the constraint and syntax in `settings` apply. */
} PromptInput;

/* The memory that one Prompt points to. */
typedef struct {
    IdList tokens;
    Buffer adapter;
    Buffer stops; /* An array of Text. */
    TextFormat *format;
    const CallFormat *call_format; /* As in ChatPrompt. */
} PromptStorage;

/* The prompts of one request. It is safe to destroy a zeroed Prompts. */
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
 * Adds a prompt, and compiles its grammar if it has one. It copies the settings, the tokens and the
 * adapter's name, and shares the format. A text that is far too long is refused before all of it is
 * tokenized, unless it is to be truncated.
 */
Status prompts_add(Prompts *prompts, const Model *model, const PromptInput *input);

/*
 * Adds another choice for the prompt added last, and copies none of its tokens. It gets the next
 * seed, so that the first choice is what n = 1 gives. Only the first scores the prompt, and
 * the others get no routed experts before the prompt's last token.
 */
void prompts_add_choice(Prompts *prompts);

/*
 * Charges the thread's MemoryTracker for what the engine will hold for the prompts. Call it after
 * the last one is added.
 */
Status prompts_charge_generation(Prompts *prompts, const Model *model);

/* Whether a prompt lost tokens to truncation. `index` is that of the prompt's first choice. */
bool prompts_was_truncated(const Prompts *prompts, size_t index);

/*
 * Adds a stop string to the prompt added last, whose settings must have had none. The string is not
 * copied.
 */
Status prompts_add_stop(Prompts *prompts, Text stop);

/* Reads vLLM's truncate_prompt_tokens, where -1 is as many as fit. */
Status truncation_of(int64_t truncate_prompt_tokens, size_t *truncation);

/* Reads vLLM's cache_salt. An empty one is none. */
Status salt_of(Text cache_salt, Digest *salt);

/*
 * Lets a sequence share cached pages only with those of the same client certificate and end user.
 * `certificate` may be NULL or all zeros, and `user` may be empty. The pages of a chat's system
 * prompt and tools are still shared: prompts_add() arranges that.
 */
Status scope_set_caller(Scope *scope, const Digest *certificate, Text user);

GenerationRequest prompts_request(const Prompts *prompts, Listener listen, void *context);
