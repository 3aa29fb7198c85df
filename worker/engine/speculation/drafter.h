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
    EVIDENCE_FORCED, /* The grammar leaves the text no choice. */

    /* The grammar forces the first bytes of a token that is in the history. */
    EVIDENCE_FORCED_START,

    /* Each of these is a match in the history of at least that many tokens. */
    EVIDENCE_MATCH_1,

    EVIDENCE_MATCH_2,
    EVIDENCE_MATCH_3,
    EVIDENCE_MATCH_5,
    EVIDENCE_MATCH_8,
    EVIDENCE_LONGEST_MATCH,
    EVIDENCE_KINDS,
} Evidence;

typedef struct {
    size_t count;       /* The most tokens that a draft may have. */
    float least_chance; /* A token with a lower chance of being right is not drafted. */
} DraftLimits;

/* A zeroed Drafter can be freed. */
typedef struct {
    size_t count; /* The number of tokens in the draft. */

    /*
     * This is `count`, plus one if a further guess was too unsure to draft but is kept to learn
     * from.
     */
    size_t guess_count;

    DraftLimits limits; /* The limits of the next draft. */
    History history;
    float hit_rates[EVIDENCE_KINDS];

    DraftToken tokens[MAX_DRAFT];
    float chances[MAX_DRAFT]; /* The chance that a token and all before it are right. */
    Evidence evidence[MAX_DRAFT];
    Buffer masks[MAX_DRAFT]; /* The masks that `tokens` point to, if the answer has a matcher. */
} Drafter;

/* `drafter` must be zeroed. The prompt and its index must outlast it. */
void drafter_start(Drafter *drafter, const Prompt *prompt, const NgramIndex *index);
void drafter_free(Drafter *drafter);

/* Ends the draft, and updates the hit rates from the tokens that the answer really got. */
void drafter_learn(Drafter *drafter, const uint32_t *tokens, size_t count);

/* Call this before each draft. `answer` has all the tokens that were generated. */
Status drafter_prepare(Drafter *drafter, const IdList *answer, DraftLimits limits);

/*
 * Makes a draft. `mask` and `adjustments` are those of the next token. If the mask has a matcher,
 * the drafted tokens stay accepted in it until mask_advance.
 */
Status drafter_draft(Drafter *drafter, Mask *mask, const Adjustments *adjustments);
