/* Finds and calls filters, tests, functions and methods. */
#pragma once

#include "worker/text/jinja/values.h"

typedef enum {
    BUILTIN_FILTER,
    BUILTIN_TEST,
} BuiltinKind;

typedef struct Builtin Builtin;

typedef struct {
    Items positional;
    Fields keywords; /* The keywords' names are strings. */
} Arguments;

/* Returns NULL if no filter or test of that name is implemented. */
const Builtin *find_builtin(Jinja *jinja, BuiltinKind kind, Text name);

/* Whether Jinja has a filter or test of this name that is not implemented here. */
bool is_unsupported_builtin(BuiltinKind kind, Text name);
const Value *report_missing_builtin(Jinja *jinja, BuiltinKind kind, Text name);

const Value *call_builtin(Jinja *jinja, const Builtin *builtin, const Value *subject,
                          const Arguments *arguments);

/* Returns a global function such as `range`, or UNDEFINED. */
const Value *find_function(Jinja *jinja, Text name);

/* Calls a VALUE_FUNCTION, which is a global function or a method. */
const Value *call_function(Jinja *jinja, const Value *function, const Arguments *arguments);
