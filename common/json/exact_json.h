/* Writes JSON that repeats a request's numbers, which must keep their digits. */
#pragma once

#include "common/json/json.h"

/*
 * Appends the value and releases it. A NULL value fails as out of memory. `long_numbers` is the
 * request's table of spellings: see long_numbers.h.
 */
Status append_exact_json(Buffer *buffer, json_t *value, const json_t *long_numbers);
