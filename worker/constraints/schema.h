/*
 * Narrows a JSON schema to one that XGrammar enforces in full. XGrammar passes over many keywords
 * in silence, so it gets none of the caller's own: only a new schema, all of whose values are valid
 * under the caller's.
 */
#pragma once

#include "loader/json.h"

enum {
    /* Of all that make one grammar: subschemas, properties, enums' values, and 64 bytes of text. */
    MAX_SCHEMA_NODES = 20000,
    MAX_SCHEMA_DEPTH = 128, /* Following a $ref is a level too. */
};

typedef struct {
    bool is_lenient; /* What cannot be enforced is left out, and not refused. */
    bool is_object;  /* Only objects are wanted. */
    size_t *nodes;   /* How many are left. */
} SchemaOptions;

/* A refusal names the keyword, and its place as a JSON pointer. The caller releases the result. */
Status schema_narrow(json_t *schema, const SchemaOptions *options, json_t **narrowed);
