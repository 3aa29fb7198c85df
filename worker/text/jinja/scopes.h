/*
 * Holds a template's variables. A loop's iteration, a macro's call and a few other blocks each have
 * a scope. They can read the variables of the scopes that they are written in, but set only their
 * own.
 */
#pragma once

#include "worker/text/jinja/syntax.h"

typedef struct Scope Scope;

struct Scope {
    const Scope *outer;
    Fields variables;
};

/* Makes the scope of a NODE_SCOPE. Returns NULL if the rendering has failed. */
Scope *open_scope(Jinja *jinja, const Node *node, const Scope *outer);

/* Clears a scope's variables, for a loop's next iteration. */
void reset_scope(Jinja *jinja, Scope *scope, const Node *node);

/* Looks a name up from the innermost scope outwards. Returns NULL if it is not found. */
const Value *find_variable(Jinja *jinja, const Scope *scope, const Value *name);
void define_variable(Jinja *jinja, Scope *scope, const char *name, const Value *value);

/* Assigns a value to a target. A tuple of targets unpacks the value. */
void assign(Jinja *jinja, Scope *scope, const Node *target, const Value *value);
