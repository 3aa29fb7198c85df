/* The fields of a request that its route does not apply. */
#pragma once

#include "common/json/json.h"

/*
 * Fails, by name, for a field that is not in `applied`, can change the answer, and has a value
 * that asks for something. `applied` has spaces between its names.
 */
Status fields_refuse_others(json_t *body, const char *applied);

/* For an object within a request. Fails, by name, for a field that is not `known` and not null. */
Status fields_refuse_unknown(const json_t *object, const char *known);
