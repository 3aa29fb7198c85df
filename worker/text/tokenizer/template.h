/* The tokens that the post-processor puts around a text. */
#pragma once

#include "worker/text/tokenizer/stages.h"

/* Zeroed, it adds nothing. */
typedef struct {
    IdList before;
    IdList after;
} Template;

/* Free it whether or not this succeeds. */
Status template_parse(const json_t *stage, Template *template);
void template_free(Template *template);
