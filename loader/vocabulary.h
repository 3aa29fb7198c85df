/* What each token decodes to, as plain data. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint32_t offset;       /* Into `bytes`. */
    uint32_t size;         /* Zero for special tokens and unused ids. */
    bool is_fallback;      /* A <0xNN> token. A run of them is valid or invalid as a whole. */
    uint32_t special_size; /* Of a special token's spelling, such as "<s>"; zero for others. */
} TokenBytes;

typedef struct {
    TokenBytes *tokens;
    size_t count;              /* A model may have more ids than this. They decode to nothing. */
    char *bytes;               /* A token's bytes need not be whole characters. */
    bool strips_leading_space; /* Encoding put a space before the text. */
} Vocabulary;
