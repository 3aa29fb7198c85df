/*
 * Makes the report of `polylora inspect`, by running the loader's own checks on the user's files.
 */
#pragma once

#include "loader/adapter/adapter_files.h"

/*
 * Adds what can be learned about `path` to `report`, and returns the status that loading it would
 * give. `base` names the model to check an adapter against, or is NULL.
 */
Status report_on(const char *path, const char *base, const AdapterOptions *options, json_t *report);
