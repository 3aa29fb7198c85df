/*
 * JSON numbers that neither a 64-bit integer nor a double holds, such as 18446744073709551615,
 * 3.14159265358979323846 and 1e999. Jansson refuses or rounds them.
 *
 * So the text is parsed with a placeholder for each one, and the placeholder then becomes the
 * nearest real. A table remembers how each of those reals was spelled, for those who print it.
 * The table is a JSON object that starts empty.
 */
#pragma once

#include <jansson.h>

#include "common/buffer.h"

enum {
    MAX_LONG_NUMBERS = 1 << 16
};

/*
 * The JSON with placeholders. `text` stays empty if there is no long number. The caller frees it.
 */
typedef struct {
    Buffer text;
    json_int_t key; /* This marks a placeholder. It is random, so no request can forge one. */
} Placeholders;

Status long_numbers_hide(Text json, Placeholders *placeholders);

/*
 * Turns the placeholders in `root` into reals. Their spellings go into `table`, unless it is NULL.
 */
Status long_numbers_restore(const Placeholders *placeholders, json_t *root, json_t *table);

/* Returns a long number's original text, or an empty text for any other value or a NULL `table`. */
Text long_number_spelling(const json_t *table, const json_t *value);
