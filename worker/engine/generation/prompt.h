/* What a caller asks to have generated. */
#pragma once

#include <stdio.h>

#include "scheduler/sequence.h"
#include "worker/engine/engine.h"
#include "worker/engine/generation/constraint.h"
#include "worker/engine/generation/penalties.h"
#include "worker/forward/readout.h"
#include "worker/forward/routed_experts.h"
#include "worker/forward/sampling.h"
#include "worker/text/output/reply_syntax.h"

/* litellm and langchain recognise a context overflow by these words. */
#define PROMPT_TOO_LONG "the prompt is too long: "
#define prompt_too_long(code, ...) \
    failure_of(CAUSE_PROMPT_TOO_LONG, code, PROMPT_TOO_LONG __VA_ARGS__)

enum {
    MAX_STOP_TOKENS = 1024
};

/* Token ids that someone else owns. */
typedef struct {
    const uint32_t *ids;
    size_t count;
} TokenSet;

static inline bool token_set_has(TokenSet set, uint32_t token)
{
    return ids_contain(set.ids, set.count, token);
}

/* The rules that end an answer. With zeroed rules it runs to the end of the context. */
typedef struct {
    size_t max_tokens; /* 0 means no limit but the context. */
    size_t min_tokens; /* No token that would end the answer is sampled until it has this many. */

    TokenSet end_tokens; /* The model's or the adapter's end-of-sequence tokens. */
    bool ignores_end_tokens;
    TokenSet stop_tokens; /* More tokens that end the answer, which the caller has named. */

    const Text *strings;
    size_t string_count;
    bool includes_stop; /* The text keeps the string or the token that ended the answer. */
} StopRules;

typedef struct {
    const uint32_t *tokens;
    size_t token_count;
    const char *adapter; /* The adapter's name, or an empty string for the base model. */
    int32_t priority;    /* A lower one runs sooner. */
    Scope scope;

    /* This is set if the prompt is a copy of the one before it. Only `sampling`, and what it asks
     * to hear of its own tokens, may differ. */
    bool is_another_choice;

    Sampling sampling;
    Penalties penalties;
    TokenSet allowed_tokens; /* An empty set allows all tokens. */
    size_t top_count;        /* How many of the likeliest tokens to list beside each sampled one. */
    bool wants_logprobs;     /* Only the reader looks at this. The engine always gives logprobs. */

    /*
     * With any kind but OUTPUT_TOKEN nothing is generated, the prompt may fill the context, and it
     * finishes with FINISH_LENGTH. A kind that gives values cannot go with `scores_prompt`.
     */
    Readout readout;

    bool scores_prompt; /* Give the logprob of each token of the prompt but the first. */
    size_t prompt_top_count;
    ExpertsRequest experts; /* It may start at the prompt's end, but not later. */

    StopRules stop;
    const Vocabulary *vocabulary; /* If this is NULL, the answer has no text. */
    SpecialTokens special_tokens;

    const Constraint *constraint; /* This may be NULL. */
    const ReplySyntax *syntax;    /* The markers of reasoning and tool calls, or NULL. */
} Prompt;

static inline bool prompt_generates(const Prompt *prompt)
{
    return prompt->readout.kind == OUTPUT_TOKEN;
}

/* Returns whether the reader must parse the answer's text with a Reply. */
static inline bool prompt_is_parsed(const Prompt *prompt)
{
    return prompt->syntax != NULL && !prompt->syntax->is_verbatim;
}

/* Under a constraint, `ignore_eos` works through the mask: see mask.c. */
static inline bool prompt_ends_at(const Prompt *prompt, uint32_t token)
{
    const StopRules *stop = &prompt->stop;
    bool ignores_end = stop->ignores_end_tokens && prompt->constraint == NULL;

    return (!ignores_end && token_set_has(stop->end_tokens, token)) ||
           token_set_has(stop->stop_tokens, token);
}

/* These find the faults that no waiting could mend. Any thread may call them. */
Status prompt_check_count(const Engine *engine, size_t count);
Status prompt_check(const Engine *engine, const Prompt *prompt);

/* Returns the most tokens that a prompt may have beside its longest answer, on any thread. */
size_t prompt_room(const Engine *engine, const Prompt *prompt);

/* Says which prompt a failure is about. */
static inline Status status_of_prompt(size_t index, Status status)
{
    char place[32];

    snprintf(place, sizeof place, "prompt %zu", index);
    return status_within(place, status);
}
