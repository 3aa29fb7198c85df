/* The `eos_token_id` of a folder's config.json and generation_config.json. */
#pragma once

#include "loader/files/text_files.h"

/* Zeroed, it is empty. */
typedef struct {
    IdList ids;
    bool is_complete; /* generation_config.json names some, so an adapter inherits none. */
} EndTokens;

/* Free the ids whether or not this succeeds. */
Status end_tokens_read(const TextFiles *files, EndTokens *end_tokens);

/* Both append those that the list lacks. */
Status end_tokens_parse(const json_t *config, IdList *list);
Status end_tokens_add(IdList *list, const uint32_t *ids, size_t count);
