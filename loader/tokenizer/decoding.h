/* Runs the file's decoder over each token once, at load, to make the Vocabulary. */
#pragma once

#include "loader/tokenizer/stages.h"
#include "loader/vocabulary.h"

/* It starts zeroed. */
typedef struct {
    Vocabulary vocabulary;
    Buffer bytes;

    bool byte_level;
    bool byte_fallback;
    Buffer space_mark;
} Decoding;

/* Makes room for ids below `id_count`. Free it whether or not this succeeds. */
Status decoding_parse(const json_t *stage, size_t id_count, Decoding *decoding);
void decoding_free(Decoding *decoding);

/* `token` is the name, after the normalizer if that applies to it. It may be empty. */
Status decoding_set(Decoding *decoding, uint32_t id, Text name, Text token, bool is_special);
