/*
 * An answer's text, parsed as it grows into reasoning, text and tool calls. The parts depend on
 * the text alone, and not on the pieces that it comes in.
 */
#pragma once

#include "worker/text/output/call_reader.h"

enum {
    CALL_ID_SIZE = 9 /* Letters and digits. Mistral's templates take no other kind of id. */
};

/* In the order in which they come. Only calls come more than once. */
typedef enum {
    PART_REASONING,
    PART_TEXT,
    PART_CALL,
} PartKind;

typedef struct {
    PartKind kind;
    Buffer text; /* A call's arguments. */

    /* For a call. */
    const char *name;
    size_t call_index;
    char id[CALL_ID_SIZE + 1];

    bool was_announced;
    size_t sent_size;
} Part;

/* It starts with only its syntax set. */
typedef struct {
    const ReplySyntax *syntax;
    Buffer parts; /* Of Part. */
    size_t call_count;
    size_t reasoning_tokens;
    size_t first_unsent; /* The reader has had all of the parts before this one. */

    ReasoningStage stage;
    bool has_answer_text; /* The answer after the reasoning has more than whitespace. */
    bool is_in_calls;
    CallReader calls;

    Buffer held;    /* Text that cannot be parsed until more has come. */
    Buffer pending; /* Text that is dropped if a call follows: whitespace, and the call's start. */

    /* In bytes of the answer. */
    size_t parsed_size;
    size_t reasoning_size; /* With its markers. */
    size_t tokens_size;
    size_t refuted_size;    /* No unconstrained calls start before this. */
    size_t next_check_size; /* Such calls are checked again once this much text is held. */
} Reply;

/* `text` is whole characters, and is what `tokens` released. After `is_last`, nothing is held. */
Status reply_push(Reply *reply, Text text, const IdList *tokens, bool is_last);
void reply_free(Reply *reply);

/* Whether the text so far ends in a call that lacks its name or some of its arguments. */
bool reply_is_within_call(const Reply *reply);

static inline size_t reply_part_count(const Reply *reply)
{
    return reply->parts.size / sizeof(Part);
}

static inline Part *reply_part(const Reply *reply, size_t index)
{
    return (Part *)reply->parts.data + index;
}

/* What a part has gained. It lasts until the next push. */
typedef struct {
    const Part *part;
    bool is_first; /* The reader has not heard of the part before. */
    Text text;
} PartDelta;

bool reply_has_delta(const Reply *reply);

/* Gives the delta of one part after another, and then false. */
bool reply_take_delta(Reply *reply, PartDelta *delta);
