/* Handles the ids that tie a chat's tool results to its calls. A missing id is NULL. */
#pragma once

#include "common/json/json.h"

/* Whether the id is nine letters and digits, like the worker's own ids. Mistral requires that. */
bool call_id_is_short(const json_t *id);

/*
 * Derives a short id from `id` alone, so that every turn of a chat renders the same prefix. A
 * missing id is derived from `place`, the number of calls before this one. Returns NULL if out of
 * memory.
 */
json_t *call_id_shorten(const json_t *id, size_t place);

/*
 * Replaces the list of results with one that is in the order of the calls, and has null for a call
 * without a result. Results whose ids match no call fill those gaps first, and any that are left go
 * at the end.
 */
Status call_ids_sort_results(const json_t *calls, json_t **results);
