/* Hashes JSON values. */
#pragma once

#include <jansson.h>

#include "common/hash.h"

/* Adds a list or an object to a hash, as compact JSON. `flags` are Jansson's. */
Status json_hash(const json_t *value, size_t flags, Hash *hash);
