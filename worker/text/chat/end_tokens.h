/* Reads the `eos_token_id` of a folder's config.json and generation_config.json. */
#pragma once

#include "loader/files/text_files.h"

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
