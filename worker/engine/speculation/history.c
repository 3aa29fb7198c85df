#include "worker/engine/speculation/history.h"

#include "common/sizes.h"
#include "worker/forward/sampling.h"

enum {
    FIRST_ANSWER_CAPACITY = 256,
    INDEXED_AT_ONCE = 1024,

    /*
     * This many of the latest tokens are scanned if they are not indexed: a pass's tokens and a
     * draft.
     */
    SCANNED_TOKENS = 32,

    /* How many places of one chain are tried. A mask may forbid most of what followed a run. */
    PLACES = 8,
    PLACES_UNDER_MASK = 256,
};

Status history_index_prompt(const uint32_t *prompt, size_t count, NgramIndex *index)
{
    size_t indexed = smaller(count, MAX_INDEXED_TOKENS);

    TRY(ngram_index_reset(index, count - indexed, indexed));
    ngram_index_extend(index, &(Tokens){prompt, count}, count);
    return success();
}

History history_start(const uint32_t *prompt, size_t count, const NgramIndex *index)
{
    return (History){{prompt, count}, index, {.first = count, .end = count}};
}

void history_free(History *history)
{
    id_list_free(&history->tokens.own);
    ngram_index_free(&history->answer_index);
}

/* A full index is rebuilt with twice the room, or at its largest size from its later half. */
static Status make_room(NgramIndex *index)
{
    size_t capacity = larger(2 * index->capacity, FIRST_ANSWER_CAPACITY);

    return capacity <= MAX_INDEXED_TOKENS
               ? ngram_index_reset(index, index->first, capacity)
               : ngram_index_reset(index, index->end - index->capacity / 2, index->capacity);
}

Status history_index_answer(History *history)
{
    NgramIndex *index = &history->answer_index;
    size_t count = tokens_count(&history->tokens);

    if (index->end < count && index->end == index->first + index->capacity) {
        TRY(make_room(index));
    }

    size_t most = smaller(index->first + index->capacity, index->end + INDEXED_AT_ONCE);
    ngram_index_extend(index, &history->tokens, smaller(count, most));
    return success();
}

typedef struct {
    const Tokens *tokens;
    Text mask;
    Ngrams ngrams;
    Match best;
} Search;

/* Keeps the position if it is the best so far, and gives the length of its match in any case. */
static size_t try_position(Search *search, size_t position)
{
    const Tokens *tokens = search->tokens;
    size_t end = tokens_count(tokens);
    size_t most = smaller(position, LONGEST_MATCH);
    size_t length = 0;

    while (length < most &&
           tokens_at(tokens, position - 1 - length) == tokens_at(tokens, end - 1 - length)) {
        length++;
    }
    if (length > search->best.length &&
        sampling_mask_allows(search->mask, tokens_at(tokens, position))) {
        search->best = (Match){position, length};
    }
    return length;
}

/* Follows a chain until the best match has `enough` tokens. Returns false if the run is new. */
static bool search_chain(Search *search, const NgramIndex *index, size_t level, size_t enough)
{
    size_t places = search->mask.size > 0 ? PLACES_UNDER_MASK : PLACES;
    size_t position = ngram_index_latest(index, &search->ngrams, level);
    bool has_occurred = false;

    for (; position != SIZE_MAX; position = ngram_index_previous(index, position, level)) {
        has_occurred |= try_position(search, position) >= (size_t)1 << level;
        if (search->best.length >= enough || --places == 0) {
            return true;
        }
    }
    return has_occurred;
}

/* If a run has never occurred before, then neither has a longer one that ends with it. */
static void search_index(Search *search, const NgramIndex *index)
{
    for (size_t level = 0; level < search->ngrams.level_count; level++) {
        size_t enough = level < NGRAM_LEVELS - 1 ? (size_t)1 << level : LONGEST_MATCH;

        if (search->best.length < enough && !search_chain(search, index, level, enough)) {
            return;
        }
    }
}

Match history_find(const History *history, Text mask)
{
    size_t end = tokens_count(&history->tokens);
    size_t first = larger(history->answer_index.end, end - smaller(end, SCANNED_TOKENS));
    Search search = {&history->tokens, mask, ngrams_before(&history->tokens, end)};

    ngram_index_prefetch(&history->answer_index, &search.ngrams);
    ngram_index_prefetch(history->prompt_index, &search.ngrams);
    for (size_t position = end; position-- > first;) {
        try_position(&search, position);
    }
    search_index(&search, &history->answer_index);
    search_index(&search, history->prompt_index);
    return search.best;
}

bool history_find_allowed(const History *history, Text mask, size_t *position)
{
    size_t end = tokens_count(&history->tokens);

    for (*position = end; (*position)-- > end - smaller(end, MAX_INDEXED_TOKENS);) {
        if (sampling_mask_allows(mask, tokens_at(&history->tokens, *position))) {
            return true;
        }
    }
    return false;
}
