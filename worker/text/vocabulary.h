/* What each token decodes to, as plain data. */
#pragma once

#include "common/buffer.h"
#include "common/sizes.h"

#define NO_TOKEN UINT32_MAX

typedef struct {
    uint32_t offset; /* Where the token's decoded bytes start in its table's `bytes`. */
    uint32_t size;   /* The size is zero for special tokens and for unused ids. */

    /* Whether this is a <0xNN> token. A run of those is valid UTF-8, or invalid, as a whole. */
    bool is_fallback;

    /* The size of a special token's spelling, such as "<s>". It is zero for other tokens. */
    uint32_t special_size;

    /* The token's name in tokenizer.json, such as "Ġworld". */
    uint32_t name_offset;
    uint32_t name_size;
} TokenBytes;

typedef struct {
    const TokenBytes *tokens;
    size_t count;
    const char *bytes; /* A token's bytes need not be whole characters. */
} TokenTable;

/* An adapter's vocabulary shares `ordinary` with the model's, and has its own added tokens. */
typedef struct {
    TokenTable ordinary; /* This table is indexed by token id. */

    /*
     * This table has an entry for each of `added_ids`. Those ids hide the same ids in `ordinary`.
     */
    TokenTable added;

    const uint32_t *added_ids; /* The ids are in ascending order. */
    bool strips_leading_space; /* Encoding puts a space before a text, and decoding removes it. */
} Vocabulary;

/* Returns the highest id plus one. A model may have more ids, which decode to nothing. */
static inline size_t vocabulary_size(const Vocabulary *vocabulary)
{
    size_t added = vocabulary->added.count;

    return larger(vocabulary->ordinary.count,
                  added > 0 ? (size_t)vocabulary->added_ids[added - 1] + 1 : 0);
}

/* Returns the table that holds a token, and sets `index` to the token's place in it. */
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

/* Returns the bytes that a token decodes to. A special token is spelled out. */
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
