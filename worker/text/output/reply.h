/*
 * Parses an answer's text, as it grows, into reasoning, text and tool calls. The parts depend on
 * the text alone, and not on how it is cut into pieces.
 */
#pragma once

#include "worker/text/output/call_reader.h"

/* Parts come in this order, except that Harmony's reasoning and text may take turns. */
typedef enum {
    PART_REASONING,
    PART_TEXT,
    PART_CALL,
} PartKind;

typedef struct {
    PartKind kind;
    Buffer text; /* For a call, the text is its arguments as JSON. */

    /* Only calls have the next three fields. */
    const char *name;
    size_t call_index;
    char id[CALL_ID_SIZE + 1];

    bool was_announced;
    size_t sent_size;
} Part;

/* Set `syntax`, and zero the rest. */
typedef struct {
    const ReplySyntax *syntax;
    Buffer parts; /* Holds Part structs. */
    size_t call_count;
    size_t reasoning_tokens;
    size_t first_unsent; /* reply_take_delta has returned all of the parts before this one. */

    ReasoningStage stage;
    bool has_answer_text; /* The answer after the reasoning has more than whitespace. */
    bool is_in_calls;
    CallReader calls;

    /* Whether an earlier message of Harmony has had reasoning, and whether one has had text. */
    bool has_earlier_message[PART_CALL];
    bool has_message_text; /* The current message is not empty. */

    Buffer held;    /* Text that cannot be parsed until more has come. */
    Buffer pending; /* Text that is dropped if a call follows: whitespace, and the call's start. */
    Buffer token_starts; /* Holds a size_t offset for each token that has not been parsed yet. */

    /* The remaining fields count bytes of the answer's text. */
    size_t parsed_size;
    size_t tokens_size;
    size_t refuted_size;    /* No unconstrained calls can start before this offset. */
    size_t next_check_size; /* Unconstrained calls are checked again at this size of `held`. */
} Reply;

/*
 * Parses more of the answer. `text` is whole characters: those that the TextStream released for
 * `tokens`. With `is_last`, nothing is held back.
 */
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

/* The text that a part has gained. A delta is valid until the next reply_push. */
typedef struct {
    const Part *part;
    bool is_first; /* Whether this is the part's first delta. */
    Text text;
} PartDelta;

bool reply_has_delta(const Reply *reply);

/* Takes the delta of the next part that has one. Returns false when none is left. */
bool reply_take_delta(Reply *reply, PartDelta *delta);

/* Holds the deltas of reasoning and text for an API that has one field for each. Zero it first. */
typedef struct {
    Buffer
        texts[PART_CALL]; /* This is indexed by PartKind. `data` is NULL if there was no delta. */
} JoinedDeltas;

Status joined_deltas_add(JoinedDeltas *joined, const PartDelta *delta);
void joined_deltas_free(JoinedDeltas *joined);
