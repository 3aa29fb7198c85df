/* Reads a JSON config from a file. */
#pragma once

#include "common/json/json.h"

/* Parses a file and calls `use` on it. Failures name the file. */
Status json_use_file(const char *path, size_t limit, Status (*use)(void *context, json_t *object),
                     void *context);
