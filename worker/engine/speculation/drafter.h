/*
 * Guesses the next tokens of one answer, so that one pass can check several.
 *
 * A guess is what a grammar forces, or else what followed the same tokens earlier in the prompt or
 * the answer. Each has a chance of being right, which is learnt from the answer's earlier guesses
 * that had the same kind of evidence. A wrong guess costs time, and never changes a token.
 */
#pragma once

#include "worker/engine/generation/mask.h"
#include "worker/engine/speculation/history.h"

typedef enum {
    EVIDENCE_FORCED,       /* The grammar leaves the text no choice. */
    EVIDENCE_FORCED_START, /* It forces the token's first bytes, and the history has such a one. */
    EVIDENCE_MATCH_1,      /* The history has a match of this length, or less than the next. */
    EVIDENCE_MATCH_2,
    EVIDENCE_MATCH_3,
    EVIDENCE_MATCH_5,
    EVIDENCE_MATCH_8,
    EVIDENCE_LONGEST_MATCH,
    EVIDENCE_KINDS,
} Evidence;

typedef struct {
    size_t count;       /* The most tokens. */
    float least_chance; /* Of a token that is worth drafting. */
} DraftLimits;

/* Zeroed, it can be freed. */
typedef struct {
    size_t count; /* Of the draft's tokens. */

    /* One more, if the next guess was too unsure to draft. It is kept to learn from. */
    size_t guess_count;

    DraftLimits limits; /* For the next draft. */
    History history;
    float hit_rates[EVIDENCE_KINDS];

    DraftToken tokens[MAX_DRAFT];
    float chances[MAX_DRAFT]; /* That a token is right, and all before it. */
    Evidence evidence[MAX_DRAFT];
    Buffer masks[MAX_DRAFT]; /* What the tokens point to, if the answer has a matcher. */
} Drafter;

/* The drafter starts zeroed. The prompt and its index must outlast it. */
void drafter_start(Drafter *drafter, const Prompt *prompt, const NgramIndex *index);
void drafter_free(Drafter *drafter);

/* Ends the draft. The answer has got these tokens since it was made. */
void drafter_learn(Drafter *drafter, const uint32_t *tokens, size_t count);

/* Call before a draft. `answer` has all the tokens that were generated. */
Status drafter_prepare(Drafter *drafter, const IdList *answer, DraftLimits limits);

/* `mask` and `adjustments` are those of the next token. A matcher is left looking ahead. */
Status drafter_draft(Drafter *drafter, Mask *mask, const Adjustments *adjustments);
