/*
 * A prompt and its answer so far, searched for what followed its last tokens before.
 *
 * A search looks at a bounded number of places, however long the history is. The prompt's index is
 * made with the request, and the answer's is brought up to date while a pass runs.
 */
#pragma once

#include "worker/engine/speculation/ngram_index.h"

enum {
    LONGEST_MATCH = 12
};

/* A history has its own copy of the answer, so another thread may search it while that is freed. */
typedef struct {
    Tokens tokens;
    const NgramIndex *prompt_index;
    NgramIndex answer_index;
} History;

/* `index` must be zeroed. */
Status history_index_prompt(const uint32_t *prompt, size_t count, NgramIndex *index);

/* The prompt and its index must outlast the history. */
History history_start(const uint32_t *prompt, size_t count, const NgramIndex *index);
void history_free(History *history);

/* Indexes more of the answer, in a bounded time. Indexed tokens must never be removed again. */
Status history_index_answer(History *history);

/* The `length` tokens before `position` equal the last `length` tokens of the history. */
typedef struct {
    size_t position;
    size_t length;
} Match;

/*
 * Finds an earlier position that follows the same tokens as the history ends with, and whose own
 * token `mask` allows. It prefers the longest run of 1, 2, 4 or 8 tokens, and then the latest. In
 * "a b c d b c e b c" it finds the "e", with a length of 2. The length is zero if it finds none.
 */
Match history_find(const History *history, Text mask);

/* Finds the latest position whose token `mask` allows. It scans, so call it only in a mask job. */
bool history_find_allowed(const History *history, Text mask, size_t *position);
