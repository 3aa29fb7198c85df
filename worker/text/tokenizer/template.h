/* The tokens that the post-processor puts around a text. */
#pragma once

#include "worker/text/tokenizer/stages.h"

/* The tokens around a pair of texts, such as a query and a document. */
typedef struct {
    IdList before;
    IdList between;
    IdList after;
    bool is_unusable; /* The file's `pair` is malformed, or is not A and then B. */
} PairTemplate;

/* A zeroed Template adds nothing. */
typedef struct {
    IdList before;
    IdList after;
    PairTemplate pair;
} Template;

/* Parses the "post_processor" of tokenizer.json. Free `template` even after a failure. */
Status template_parse(const json_t *stage, Template *template);
void template_free(Template *template);
