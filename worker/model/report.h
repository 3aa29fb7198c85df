/* Describes users' files, by running the loader's own checks on them. */
#pragma once

#include "loader/adapter/adapter_files.h"

/*
 * Adds what can be learned of `path` to `report`, and returns what loading it would. `base` names
 * the model to check an adapter against, or is NULL.
 */
Status report_on(const char *path, const char *base, const AdapterOptions *options, json_t *report);
