/* What each token decodes to, as plain data. */
#pragma once

#include "common/buffer.h"
#include "common/sizes.h"

typedef struct {
    uint32_t offset;       /* Into its table's `bytes`. */
    uint32_t size;         /* Zero for special tokens and unused ids. */
    bool is_fallback;      /* A <0xNN> token. A run of them is valid or invalid as a whole. */
    uint32_t special_size; /* Of a special token's spelling, such as "<s>"; zero for others. */

    /* What tokenizer.json calls it, such as "Ġworld". */
    uint32_t name_offset;
    uint32_t name_size;
} TokenBytes;

typedef struct {
    const TokenBytes *tokens;
    size_t count;
    const char *bytes; /* A token's bytes need not be whole characters. */
} TokenTable;

/* An adapter's shares `ordinary` with its model's, and has added tokens of its own. */
typedef struct {
    TokenTable ordinary;       /* By id. */
    TokenTable added;          /* One for each of `added_ids`. They hide ordinary tokens. */
    const uint32_t *added_ids; /* Ascending. */
    bool strips_leading_space; /* Encoding put a space before the text. */
} Vocabulary;

/* The highest id, plus one. A model may have more ids than this. They decode to nothing. */
static inline size_t vocabulary_size(const Vocabulary *vocabulary)
{
    size_t added = vocabulary->added.count;

    return larger(vocabulary->ordinary.count,
                  added > 0 ? (size_t)vocabulary->added_ids[added - 1] + 1 : 0);
}

/* The table that has this token, and its place there. */
static inline const TokenTable *vocabulary_find(const Vocabulary *vocabulary, uint32_t token,
                                                size_t *index)
{
    for (size_t low = 0, high = vocabulary->added.count; low < high;) {
        *index = (low + high) / 2;
        if (vocabulary->added_ids[*index] == token) {
            return &vocabulary->added;
        }
        if (vocabulary->added_ids[*index] < token) {
            low = *index + 1;
        } else {
            high = *index;
        }
    }
    *index = token;
    return &vocabulary->ordinary;
}

static inline bool vocabulary_is_added(const Vocabulary *vocabulary, uint32_t token)
{
    return vocabulary_find(vocabulary, token, &(size_t){0}) == &vocabulary->added;
}

static inline const char *vocabulary_bytes(const Vocabulary *vocabulary, uint32_t token)
{
    return vocabulary_find(vocabulary, token, &(size_t){0})->bytes;
}

static inline TokenBytes vocabulary_entry(const Vocabulary *vocabulary, uint32_t token)
{
    size_t index = 0;
    const TokenTable *table = vocabulary_find(vocabulary, token, &index);

    return index < table->count ? table->tokens[index] : (TokenBytes){0};
}

/* A token's bytes. A special token is spelled out. */
static inline Text vocabulary_spelling(const Vocabulary *vocabulary, uint32_t token)
{
    TokenBytes entry = vocabulary_entry(vocabulary, token);

    return (Text){vocabulary_bytes(vocabulary, token) + entry.offset,
                  entry.size + entry.special_size};
}

static inline Text vocabulary_name(const Vocabulary *vocabulary, uint32_t token)
{
    TokenBytes entry = vocabulary_entry(vocabulary, token);

    return (Text){vocabulary_bytes(vocabulary, token) + entry.name_offset, entry.name_size};
}
