/* Turns what a request asks of its answer into a constraint for the engine and a syntax to parse.
 */
#pragma once

#include "worker/constraints/cache.h"
#include "worker/constraints/output_format.h"
#include "worker/constraints/tools.h"
#include "worker/engine/generation/prompt.h"
#include "worker/text/chat/chat_format.h"

/* Zeroed, it asks for plain text. */
typedef struct {
    OutputFormat format;

    /* For a chat. */
    ToolUse tools;
    bool separates_reasoning;
    bool separates_known_reasoning; /* The same, but only for a model that is known to reason. */
    bool is_verbatim; /* The caller shows the text as it comes, so nothing can be split off. */
} AnswerShape;

/* What a worker has for all requests. */
typedef struct {
    Cache *cache;
    size_t vocab_size;
    const CallFormat *call_format; /* NULL: each template's own. */
    bool separates_reasoning;
} Rulebook;

typedef struct {
    const Rulebook *rulebook;
    const AnswerShape *shape;
    const Chat *chat; /* NULL, as is the next, for a prompt that is no chat. */
    const ChatFormat *chat_format;
    const CallFormat *call_format; /* What the prompt asks for, if the chat has tools. */
} RulesRequest;

/* A list of the rules of one request. NULL is an empty one. */
typedef struct AnswerRules AnswerRules;

/*
 * Gives the prompt, which has its tokens and its vocabulary, the constraint and the syntax that it
 * needs. They point into the list, where prompts that need the same rules share them. After a
 * failure, the list can only be destroyed.
 */
Status answer_rules_apply(const RulesRequest *request, Prompt *prompt, AnswerRules **list);

void answer_rules_destroy(AnswerRules *list);
