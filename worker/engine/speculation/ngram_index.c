#include "worker/engine/speculation/ngram_index.h"

#include <string.h>

/* 2^64 over the golden ratio, which spreads neighbouring token ids evenly. */
#define MULTIPLIER 0x9E3779B97F4A7C15U

/* An entry is a position minus the index's `first`, plus one. Zero ends a chain. */
typedef struct {
    uint16_t heads[NGRAM_LEVELS]; /* The latest positions whose hashes fall on this slot. */

    /* The predecessors, in their chains, of the position that this slot stands for. */
    uint16_t links[NGRAM_LEVELS];
} Slot;

static Slot *slot_at(const NgramIndex *index, size_t number)
{
    return (Slot *)index->tables.data + number;
}

static uint16_t *head_of(const NgramIndex *index, const Ngrams *ngrams, size_t level)
{
    return &slot_at(index, ngrams->hashes[level] * index->capacity >> 32)->heads[level];
}

static size_t position_of(const NgramIndex *index, uint16_t entry)
{
    return entry > 0 ? index->first + entry - 1 : SIZE_MAX;
}

Status ngram_index_reset(NgramIndex *index, size_t first, size_t capacity)
{
    ngram_index_free(index);
    index->first = index->end = first;
    TRY(buffer_reserve(&index->tables, capacity * sizeof(Slot)));

    memset(index->tables.data, 0, capacity * sizeof(Slot));
    index->capacity = capacity;
    return success();
}

void ngram_index_free(NgramIndex *index)
{
    buffer_free(&index->tables);
    *index = (NgramIndex){0};
}

Ngrams ngrams_before(const Tokens *tokens, size_t position)
{
    Ngrams ngrams = {0};
    uint64_t hash = 0;

    for (size_t length = 1; length <= position && ngrams.level_count < NGRAM_LEVELS; length++) {
        hash = (hash + tokens_at(tokens, position - length) + 1) * MULTIPLIER;
        if (length == (size_t)1 << ngrams.level_count) {
            ngrams.hashes[ngrams.level_count++] = (uint32_t)(hash >> 32);
        }
    }
    return ngrams;
}

void ngram_index_extend(NgramIndex *index, const Tokens *tokens, size_t end)
{
    for (; index->end < end; index->end++) {
        Ngrams ngrams = ngrams_before(tokens, index->end);
        size_t number = index->end - index->first;

        for (size_t level = 0; level < ngrams.level_count; level++) {
            uint16_t *head = head_of(index, &ngrams, level);

            slot_at(index, number)->links[level] = *head;
            *head = (uint16_t)(number + 1);
        }
    }
}

void ngram_index_prefetch(const NgramIndex *index, const Ngrams *ngrams)
{
    for (size_t level = 0; index->capacity > 0 && level < ngrams->level_count; level++) {
        __builtin_prefetch(head_of(index, ngrams, level));
    }
}

size_t ngram_index_latest(const NgramIndex *index, const Ngrams *ngrams, size_t level)
{
    return index->capacity > 0 ? position_of(index, *head_of(index, ngrams, level)) : SIZE_MAX;
}

size_t ngram_index_previous(const NgramIndex *index, size_t position, size_t level)
{
    return position_of(index, slot_at(index, position - index->first)->links[level]);
}
