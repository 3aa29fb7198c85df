/*
 * Finds out what a chat template can express, by rendering small made-up conversations with it.
 *
 * Each question is asked only when a chat needs the answer. Answers are cached for the whole
 * process, under a digest of the template, the tokenizer and the chat's small variables.
 */
#pragma once

#include "worker/text/chat/text_format.h"
#include "worker/text/chat/tool_place.h"
#include "worker/text/output/call_format.h"

/*
 * The ways in which a template can fall short. It "refuses" what it raises an error for, and
 * "drops" what it either refuses or leaves out of the text.
 */
typedef enum {
    DROPS_DOCUMENTS,
    DROPS_SYSTEM,
    DROPS_SECOND_SYSTEM,        /* A system message directly after the first. */
    DROPS_LATER_SYSTEM,         /* A system message in the middle of the conversation. */
    DROPS_SYSTEM_AFTER_RESULTS, /* The system prompt, when the chat ends with a tool's result. */
    DROPS_DEVELOPER,            /* A message of that role, in any place. */
    REFUSES_TWO_QUESTIONS,      /* Two user messages in a row. */
    REFUSES_TWO_ANSWERS,
    REFUSES_EMPTY_ANSWER,
    REFUSES_QUESTION_AFTER_RESULTS,
    DROPS_CALLS,
    DROPS_PARALLEL_CALLS,
    DROPS_RESULTS,
    DROPS_RESULTS_WITHOUT_CALLS,
    REFUSES_LONG_IDS, /* The template accepts only call ids of nine letters and digits. */
    REFUSES_NAMELESS_RESULTS,
    DROPS_REASONING, /* The reasoning before a call, even while the call's turn goes on. */
    REFUSES_TEXT_WITH_REASONING, /* A message that has calls, text and reasoning. */
    DROPS_TEXT_BEFORE_RESULTS,   /* The text of a message with calls is missing, or comes later. */
    REFUSES_UNDESCRIBED_TOOLS,
    REFUSES_DEFAULTS_OF_CHOICES, /* A `default` that is not a string, beside `enum` or `oneOf`. */
    QUIRK_COUNT,
} Quirk;

typedef struct {
    ToolPlace place;

    /* The format is NULL if the template writes calls in an unknown way. */
    const CallFormat *format;
} ToolSupport;

/*
 * Holds the answers for one chat. Set the first three fields, and zero the rest. After a failure
 * every answer is that of a template without quirks, so check `status` once, at the end.
 */
typedef struct {
    const TextFormat *format;
    json_t *variables; /* The chat's template variables, or NULL. */
    ToolPlace place;   /* Where the chat's tools will be. Set it before asking for a quirk. */

    Status status;
    bool is_known[QUIRK_COUNT];
    bool has_quirk[QUIRK_COUNT];
} Probe;

/*
 * A template that does not even show a user's message is reported as having no quirks, and as
 * reading `tools` with the default call format.
 */
bool probe_finds(Probe *probe, Quirk quirk);
ToolSupport probe_tools(Probe *probe);
