/* What a caller asks to have generated. */
#pragma once

#include <stdio.h>

#include "scheduler/sequence.h"
#include "worker/engine/engine.h"
#include "worker/engine/generation/constraint.h"
#include "worker/engine/generation/penalties.h"
#include "worker/forward/readout.h"
#include "worker/forward/sampling.h"
#include "worker/text/output/reply_syntax.h"

/* litellm and langchain know an overflow by these words. */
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

/* When an answer ends. Zeroed, it runs to the end of the context. */
typedef struct {
    size_t max_tokens; /* 0: no limit but the context. */
    size_t min_tokens; /* Until it has this many, no token that would end it can be sampled. */

    TokenSet end_tokens; /* The model's or the adapter's. */
    bool ignores_end_tokens;
    TokenSet stop_tokens; /* The caller's. */

    const Text *strings;
    size_t string_count;
    bool includes_stop; /* The text keeps the string or the token that ended it. */
} StopRules;

typedef struct {
    const uint32_t *tokens;
    size_t token_count;
    const char *adapter; /* A name; empty for the base model. */
    int32_t priority;    /* Lower runs sooner. */
    Scope scope;

    /* Set on a copy of the prompt before it, from which only `sampling` may differ. */
    bool is_another_choice;

    Sampling sampling;
    Penalties penalties;
    TokenSet allowed_tokens; /* Empty allows all. */
    size_t top_count;        /* How many of the likeliest tokens to list beside each sampled one. */
    bool wants_logprobs;     /* For its reader. The engine gives them in any case. */

    /*
     * With any kind but OUTPUT_TOKEN nothing is generated, the prompt may fill the context, and it
     * finishes with FINISH_LENGTH. A kind that gives values cannot go with `scores_prompt`.
     */
    Readout readout;

    bool scores_prompt; /* Give the logprob of each token of the prompt but the first. */
    size_t prompt_top_count;

    StopRules stop;
    const Vocabulary *vocabulary; /* NULL: the answer has no text. */
    SpecialTokens special_tokens;

    const Constraint *constraint; /* Or NULL. */
    const ReplySyntax *syntax;    /* Or NULL. It says what marks reasoning and calls. */
} Prompt;

static inline bool prompt_generates(const Prompt *prompt)
{
    return prompt->readout.kind == OUTPUT_TOKEN;
}

/* Whether its reader must parse the text with a Reply. */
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

/* Any thread may ask both. What fails here would fail however long it waited. */
Status prompt_check_count(const Engine *engine, size_t count);
Status prompt_check(const Engine *engine, const Prompt *prompt);

/* The most tokens that it may have, if its longest answer is to fit. Any thread may ask. */
size_t prompt_room(const Engine *engine, const Prompt *prompt);

/* Says which prompt a failure is about. */
static inline Status status_of_prompt(size_t index, Status status)
{
    char place[32];

    snprintf(place, sizeof place, "prompt %zu", index);
    return status_within(place, status);
}
