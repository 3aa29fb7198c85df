/* Rewrites text before it is cut into words. */
#pragma once

#include "worker/text/tokenizer/stages.h"

typedef struct {
    enum {
        NORMALIZE_NFC,
        NORMALIZE_PREPEND,
        NORMALIZE_REPLACE,
    } kind;
    Buffer pattern;
    Buffer content;
} NormalizerStep;

/* A zeroed Normalizer changes nothing. */
typedef struct {
    NormalizerStep steps[MAX_STEPS];
    size_t count;
} Normalizer;

/* Parses the "normalizer" of tokenizer.json. Free `normalizer` even after a failure. */
Status normalizer_parse(const json_t *stage, Normalizer *normalizer);
void normalizer_free(Normalizer *normalizer);

/*
 * Appends the normalized text. A text may come in parts, of which only the first gets what a step
 * prepends.
 */
Status normalizer_run(const Normalizer *normalizer, Text text, bool is_first_part, Buffer *output);
