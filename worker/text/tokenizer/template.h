/* The tokens that the post-processor puts around a text. */
#pragma once

#include "worker/text/tokenizer/stages.h"

/* A zeroed Template adds nothing. */
typedef struct {
    IdList before;
    IdList after;
} Template;

/* Parses the "post_processor" of tokenizer.json. Free `template` even after a failure. */
Status template_parse(const json_t *stage, Template *template);
void template_free(Template *template);
