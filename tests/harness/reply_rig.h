/*
 * The rules of a chat with two tools, over a made-up vocabulary, and a way to parse its answers.
 *
 * The tool "go" needs a string "path", and may have an integer "n" and a value "any" of any type.
 * The tool "go_on" takes no arguments. Each token below 256 is that byte. The next ones are pieces
 * of calls, and the last ones are the markers.
 */
#pragma once

#include "worker/constraints/answer_rules.h"
#include "worker/text/output/reply.h"

enum {
    RIG_TOKENS = 352
};

typedef struct {
    const CallFormat *format;
    bool has_special_markers;
    bool is_split;
    ToolChoice choice;
    const char *regex; /* If this is not NULL, an answer without calls matches it. */

    /* For Harmony, this is how the prompt ends. NULL means before a message's header. */
    const char *prompt;
} ReplySettings;

/* A rig points into itself, so it must not move once it has started. */
typedef struct {
    TokenBytes tokens[RIG_TOKENS];
    uint32_t added_ids[RIG_TOKENS];
    char bytes[2048];
    Vocabulary vocabulary;

    uint32_t prompt_tokens[64];
    Cache *cache;
    AnswerRules *rules;
    Prompt prompt; /* This has the syntax and the constraint. */
} ReplyRig;

Status reply_rig_start(ReplyRig *rig, ReplySettings settings);
void reply_rig_free(ReplyRig *rig);

/* Appends the reply's deltas as reply_rig_parse does, but leaves the last part open. */
Status reply_rig_write_deltas(Reply *reply, Buffer *parts);

/*
 * Parses a text in pieces of `piece_size` bytes, and appends its parts as they are streamed:
 * R(reasoning), T(text), and each call as name(arguments).
 */
Status reply_rig_parse(const ReplyRig *rig, Text text, size_t piece_size, Buffer *parts);
