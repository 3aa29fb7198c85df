/* Refuses the fields of a request that its route would otherwise silently ignore. */
#pragma once

#include "common/json/json.h"

/*
 * Fails with the name of a field that is not in `applied`, a list separated by spaces. It lets
 * through fields that cannot change the answer, such as `metadata`, and values that ask for
 * nothing, such as `"tools": []`.
 */
Status fields_refuse_others(json_t *body, const char *applied);

/* Checks an object within a request. It fails with the name of a non-null field not in `known`. */
Status fields_refuse_unknown(const json_t *object, const char *known);
