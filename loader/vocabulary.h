/* What each token decodes to, as plain data. */
#pragma once

#include "common/buffer.h"

typedef struct {
    uint32_t offset;       /* Into `bytes`. */
    uint32_t size;         /* Zero for special tokens and unused ids. */
    bool is_fallback;      /* A <0xNN> token. A run of them is valid or invalid as a whole. */
    uint32_t special_size; /* Of a special token's spelling, such as "<s>"; zero for others. */

    /* What tokenizer.json calls it, such as "Ġworld". */
    uint32_t name_offset;
    uint32_t name_size;
} TokenBytes;

typedef struct {
    TokenBytes *tokens;
    size_t count;              /* A model may have more ids than this. They decode to nothing. */
    char *bytes;               /* A token's bytes need not be whole characters. */
    bool strips_leading_space; /* Encoding put a space before the text. */
} Vocabulary;

static inline TokenBytes vocabulary_entry(const Vocabulary *vocabulary, uint32_t token)
{
    return token < vocabulary->count ? vocabulary->tokens[token] : (TokenBytes){0};
}

/* A token's bytes. A special token is spelled out. */
static inline Text vocabulary_spelling(const Vocabulary *vocabulary, uint32_t token)
{
    TokenBytes entry = vocabulary_entry(vocabulary, token);

    return (Text){vocabulary->bytes + entry.offset, entry.size + entry.special_size};
}

static inline Text vocabulary_name(const Vocabulary *vocabulary, uint32_t token)
{
    TokenBytes entry = vocabulary_entry(vocabulary, token);

    return (Text){vocabulary->bytes + entry.name_offset, entry.name_size};
}
