/*
 * Turns what a request asks of its answer (a format, tool calls, separate reasoning) into a
 * constraint for the engine, and a syntax by which the answer is parsed.
 */
#pragma once

#include "worker/constraints/cache.h"
#include "worker/constraints/output_format.h"
#include "worker/constraints/tools.h"
#include "worker/engine/generation/prompt.h"
#include "worker/text/chat/chat_format.h"

/* What a request asks of its answer. A zeroed AnswerShape asks for plain text. */
typedef struct {
    OutputFormat format;

    /* The remaining fields apply only to chats. */
    ToolUse tools;
    bool separates_reasoning;
    /* Splits reasoning off only if the model is known to reason, or the prompt has opened it. */
    bool separates_known_reasoning;
    bool is_verbatim; /* The caller shows the text as it comes, so reasoning cannot be split off. */
} AnswerShape;

/* The settings and the cache that all of a worker's requests share. */
typedef struct {
    Cache *cache;
    size_t vocab_size;

    /* If this is NULL, each template's own format of calls is used. */
    const CallFormat *call_format;

    bool separates_reasoning;
} Rulebook;

typedef struct {
    const Rulebook *rulebook;
    const AnswerShape *shape;
    const Chat *chat; /* `chat` and `chat_format` are NULL for a prompt that is not a chat. */
    const ChatFormat *chat_format;
    /*
     * If the chat has tools, this is the format in which its prompt tells the model to call them.
     */
    const CallFormat *call_format;
} RulesRequest;

/* The compiled constraints and syntaxes of one request's prompts. NULL is an empty list. */
typedef struct AnswerRules AnswerRules;

/*
 * Sets the prompt's constraint and syntax. The prompt must already have its tokens and vocabulary.
 * The constraint and the syntax belong to `list`, and prompts that need the same rules share them.
 * After a failure, the list can only be destroyed.
 */
Status answer_rules_apply(const RulesRequest *request, Prompt *prompt, AnswerRules **list);

void answer_rules_destroy(AnswerRules *list);
