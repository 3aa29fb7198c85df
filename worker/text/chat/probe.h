/*
 * Finds out what a chat template can take, by rendering small made-up conversations with it.
 *
 * A question is asked only when a chat raises it. Its answer is kept for the whole process, under a
 * digest of the template, the tokenizer and the chat's settings.
 */
#pragma once

#include "worker/text/chat/text_format.h"
#include "worker/text/chat/tool_place.h"
#include "worker/text/output/call_format.h"

/* A template "drops" what it leaves out of the text, and also what it raises an error for. */
typedef enum {
    DROPS_DOCUMENTS,
    DROPS_SYSTEM,
    DROPS_SECOND_SYSTEM,        /* One that follows the first at once. */
    DROPS_LATER_SYSTEM,         /* One in the middle of the conversation. */
    DROPS_SYSTEM_AFTER_RESULTS, /* The first, when the chat ends with a tool's result. */
    REFUSES_TWO_QUESTIONS,      /* Two messages of the user in a row. */
    REFUSES_TWO_ANSWERS,
    REFUSES_EMPTY_ANSWER,
    REFUSES_QUESTION_AFTER_RESULTS,
    DROPS_CALLS,
    DROPS_PARALLEL_CALLS,
    DROPS_RESULTS,
    DROPS_RESULTS_WITHOUT_CALLS,
    REFUSES_LONG_IDS, /* It takes ids of nine letters and digits. */
    REFUSES_NAMELESS_RESULTS,
    QUIRK_COUNT,
} Quirk;

typedef struct {
    ToolPlace place;
    const CallFormat *format; /* NULL if the template has a way of its own that we do not know. */
} ToolSupport;

/*
 * The questions about one chat. Set the first three fields, and zero the rest. After a failure
 * every answer is that of a template without quirks, so check `status` once, at the end.
 */
typedef struct {
    const TextFormat *format;
    json_t *variables; /* The chat's, or NULL. */
    ToolPlace place;   /* Where the chat's tools will be. Set it before asking for a quirk. */

    Status status;
    bool is_known[QUIRK_COUNT];
    bool has_quirk[QUIRK_COUNT];
} Probe;

/* A template that does not even show a user's message has no quirks, and takes tools as usual. */
bool probe_finds(Probe *probe, Quirk quirk);
ToolSupport probe_tools(Probe *probe);
