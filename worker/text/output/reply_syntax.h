/* What marks reasoning and tool calls in one answer. Its frame and its parser both follow this. */
#pragma once

#include "worker/text/output/call_format.h"
#include "worker/text/output/reasoning.h"
#include "worker/text/output/text_decoder.h"

enum {
    MAX_MARKERS = 8,
    MAX_TRIGGERS = 2 * MAX_WRAPPINGS,
};

/* What an answer that may have calls may be instead. */
typedef enum {
    TEXT_FREE,  /* Any text, and calls may follow it. */
    TEXT_NONE,  /* Nothing: it has calls. */
    TEXT_JSON,  /* A value under a schema. */
    TEXT_OTHER, /* Text under another constraint. */
} TextKind;

/* A phrase by which the start of the calls is told from text. */
typedef struct {
    Phrase phrase;

    /*
     * The frame lets nothing but calls go on from a binding trigger. Any other trigger could also
     * start text. It counts only at the answer's start, and only if all the rest is valid calls.
     */
    bool is_binding;
} Trigger;

/* What the tools' schemas say. `tool` counts the syntax's names. Any thread may ask. */
typedef struct {
    const void *context;

    /* Whether a member of the arguments may be a string; or, without `is_string`, anything else. */
    bool (*member_may_be)(const void *context, size_t tool, Text key, bool is_string);

    /* Whether a member may have this value, after the arguments' JSON so far. */
    bool (*member_accepts)(const void *context, size_t tool, Text before, Text key, Text json);

    /* How many of the text's bytes valid calls could start with. `is_whole`: it is such calls. */
    size_t (*match_calls)(const void *context, Text text, bool *is_whole);
} CallChecker;

typedef struct {
    Phrase opening;
    Phrase between;
    Phrase closing;
} WrappingPhrases;

/* Zeroed, the whole answer is text. */
typedef struct {
    const Vocabulary *vocabulary;
    bool is_verbatim; /* No parser reads the text, so its markers are spelled without an escape. */
    uint32_t markers[MAX_MARKERS]; /* The special tokens in its phrases. */
    size_t marker_count;

    Reasoning reasoning;

    Buffer names;   /* Of the tools that may be called, each with a NUL. */
    bool is_single; /* There is at most one call. */
    TextKind text_kind;
    CallChecker checker;

    /* The format's texts as phrases. Without a format there are no calls. */
    const CallFormat *format;
    WrappingPhrases wrappings[MAX_WRAPPINGS];
    size_t wrapping_count;
    Phrase before_name;
    Phrase after_name;
    Phrase quote; /* Around a string of CALL_GEMMA. */

    Trigger triggers[MAX_TRIGGERS];
    size_t trigger_count;
} ReplySyntax;

/* Both need the fields that come before theirs, except for the checker. */
void reply_syntax_add_reasoning(ReplySyntax *syntax, Reasoning reasoning);
Status reply_syntax_add_calls(ReplySyntax *syntax, const CallFormat *format);

/* The tool's name that follows `name`, or with NULL the first. NULL after the last. */
const char *reply_syntax_next_name(const ReplySyntax *syntax, const char *name);

/* Whether two were made from the same. Their checkers do not count. */
bool reply_syntax_equals(const ReplySyntax *first, const ReplySyntax *second);

void reply_syntax_free(ReplySyntax *syntax);
