/* Finds the tokens that end an answer, from a folder's `eos_token_id` and from its template. */
#pragma once

#include "loader/files/text_files.h"
#include "worker/text/vocabulary.h"

/* A zeroed EndTokens is empty. */
typedef struct {
    IdList ids;

    /* If generation_config.json names end tokens, an adapter inherits none from the model. */
    bool is_complete;
} EndTokens;

/* Free the ids even after a failure. */
Status end_tokens_read(const TextFiles *files, EndTokens *end_tokens);

/* These functions append only the ids that the list does not have yet. */
Status end_tokens_parse(const json_t *config, IdList *list);
Status end_tokens_add(IdList *list, const uint32_t *ids, size_t count);

/*
 * Corrects the list for a template whose format decides where an answer ends. The folders of such
 * models do not always list those tokens, and a trainer may save only one of them.
 */
Status end_tokens_follow_template(Text source, const Vocabulary *vocabulary, IdList *list);
