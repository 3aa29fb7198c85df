/* The ids that tie a history's results to its calls. An id may be missing, and is then NULL. */
#pragma once

#include "common/json/json.h"

/* Whether the id is nine letters and digits, as the worker's own are and as Mistral's must be. */
bool call_id_is_short(const json_t *id);

/*
 * A short id that depends on `id` alone, so that every turn of a chat has the same prefix. Without
 * an id it depends on `place`, the number of calls before this one. NULL for no memory.
 */
json_t *call_id_shorten(const json_t *id, size_t place);

/*
 * Replaces the list of results with one that is in the order of the calls, and has null for a call
 * without a result. Results whose ids match no call fill those gaps, and then come last.
 */
Status call_ids_sort_results(const json_t *calls, json_t **results);
