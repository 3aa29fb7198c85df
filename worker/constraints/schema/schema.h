/* Compiles a JSON schema into the set of its valid values. */
#pragma once

#include "common/json/json.h"
#include "worker/constraints/workspace.h"

typedef struct Schema Schema;

/* JSON's types, as bits. */
typedef enum {
    JSON_TYPE_NULL = 1,
    JSON_TYPE_BOOLEAN = 2,
    JSON_TYPE_NUMBER = 4,
    JSON_TYPE_STRING = 8,
    JSON_TYPE_ARRAY = 16,
    JSON_TYPE_OBJECT = 32,
    JSON_TYPE_ANY = 63,
} JsonType;

typedef struct {
    bool is_object; /* Only objects are wanted, as for a tool's arguments. */
    /* An object's properties must come in the order that the schema names them. */
    bool keeps_order;

    /*
     * Keywords that cannot be enforced are ignored instead of refused. At worst, the whole schema
     * is ignored.
     */
    bool is_lenient;
} SchemaOptions;

/*
 * Compiles a schema. A refusal names the keyword, and its place as a JSON pointer. The result lasts
 * as long as the workspace, and does not point into `source`.
 */
Status schema_compile(Workspace *workspace, json_t *source, SchemaOptions options,
                      const Schema **schema);

/* Returns the types that the member `key` of a valid object may have, as JsonType's bits. */
unsigned schema_member_types(const Schema *schema, Text key);
