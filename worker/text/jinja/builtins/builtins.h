/* Finding and calling filters, tests, functions and methods. */
#pragma once

#include "worker/text/jinja/values.h"

typedef enum {
    BUILTIN_FILTER,
    BUILTIN_TEST,
} BuiltinKind;

typedef struct Builtin Builtin;

typedef struct {
    Items positional;
    Fields keywords; /* Their names are strings. */
} Arguments;

/* NULL if we have none of that name. */
const Builtin *find_builtin(Jinja *jinja, BuiltinKind kind, Text name);

/* Whether Jinja has it though we do not. */
bool is_unsupported_builtin(BuiltinKind kind, Text name);
const Value *report_missing_builtin(Jinja *jinja, BuiltinKind kind, Text name);

const Value *call_builtin(Jinja *jinja, const Builtin *builtin, const Value *subject,
                          const Arguments *arguments);

/* A global function such as `range`, or UNDEFINED. */
const Value *find_function(Jinja *jinja, Text name);

/* For a VALUE_FUNCTION. */
const Value *call_function(Jinja *jinja, const Value *function, const Arguments *arguments);
