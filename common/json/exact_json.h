/* Writes JSON that repeats a request's numbers, which must keep their digits. */
#pragma once

#include "common/json/json.h"

/*
 * Takes the value, which may be NULL for no memory. `long_numbers` is the request's table, as in
 * common/json/long_numbers.h.
 */
Status append_exact_json(Buffer *buffer, json_t *value, const json_t *long_numbers);
