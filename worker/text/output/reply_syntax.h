/*
 * What marks reasoning and tool calls in one answer. The answer's constraint (a "frame", see
 * constraints/answer_frame.h) and its parser (reply.h) are both built from this.
 */
#pragma once

#include "worker/text/output/call_format.h"
#include "worker/text/output/channels.h"
#include "worker/text/output/text_decoder.h"

enum {
    MAX_MARKERS = 8,
    MAX_TRIGGERS = 2 * MAX_WRAPPINGS,
};

/* What an answer's text may be, apart from its calls. */
typedef enum {
    TEXT_FREE,  /* Any text, and calls may follow it. */
    TEXT_NONE,  /* No text: the answer must be calls. */
    TEXT_JSON,  /* A value under a schema. */
    TEXT_OTHER, /* Text under another constraint. */
} TextKind;

/* A trigger is a phrase that tells the start of the calls from ordinary text. */
typedef struct {
    Phrase phrase;

    /*
     * After a binding trigger, the constraint allows nothing but calls. Any other trigger could
     * also start text, so it counts only at the answer's start, and only if all the rest is valid
     * calls.
     */
    bool is_binding;
} Trigger;

/*
 * Answers the parser's questions about the tools' schemas, on any thread. `tool` is an index among
 * the syntax's names.
 */
typedef struct {
    const void *context;

    /* Whether an argument may be a string or, if `is_string` is false, anything but a string. */
    bool (*member_may_be)(const void *context, size_t tool, Text key, bool is_string);

    /* Whether an argument may have the value `json`. `before` is the arguments' JSON so far. */
    bool (*member_accepts)(const void *context, size_t tool, Text before, Text key, Text json);

    /*
     * Returns the size of the longest prefix of `text` that valid calls could start with. Sets
     * `is_whole` if all of the text is valid, complete calls.
     */
    size_t (*match_calls)(const void *context, Text text, bool *is_whole);
} CallChecker;

typedef struct {
    Phrase opening;
    Phrase between;
    Phrase closing;
} WrappingPhrases;

/* With a zeroed ReplySyntax, the whole answer is text. */
typedef struct {
    const Vocabulary *vocabulary;
    bool is_verbatim; /* No parser reads the text, so its markers are spelled without an escape. */
    uint32_t markers[MAX_MARKERS]; /* The special tokens that the phrases contain. */
    size_t marker_count;

    Reasoning reasoning;
    Channels channels; /* This is set only if the reasoning's format has channels. */

    Buffer names;   /* The names of the tools that may be called, each followed by a NUL. */
    bool is_single; /* There is at most one call. */
    TextKind text_kind;
    CallChecker checker;

    /* The format's texts as phrases. Without a format there are no calls. */
    const CallFormat *format;
    WrappingPhrases wrappings[MAX_WRAPPINGS];
    size_t wrapping_count;
    Phrase before_name;
    Phrase before_id;
    Phrase after_name;
    Phrase quote; /* CALL_GEMMA writes this marker around a string. */

    Trigger triggers[MAX_TRIGGERS];
    size_t trigger_count;
} ReplySyntax;

/*
 * Set `vocabulary`, `is_verbatim` and `text_kind` before calling either function. Set `names` and
 * `is_single` before adding calls.
 */
void reply_syntax_add_reasoning(ReplySyntax *syntax, Reasoning reasoning);
Status reply_syntax_add_calls(ReplySyntax *syntax, const CallFormat *format);

/* Returns the tool name after `name`, or the first if `name` is NULL. Returns NULL at the end. */
const char *reply_syntax_next_name(const ReplySyntax *syntax, const char *name);

/* Whether two syntaxes were built from the same settings. Their checkers are not compared. */
bool reply_syntax_equals(const ReplySyntax *first, const ReplySyntax *second);

void reply_syntax_free(ReplySyntax *syntax);
