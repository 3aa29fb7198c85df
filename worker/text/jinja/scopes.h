/*
 * Variables. A loop's round, a macro's call and a few other blocks each have a scope: they read the
 * variables of the scopes that they are written in, and set only their own.
 */
#pragma once

#include "worker/text/jinja/syntax.h"

typedef struct Scope Scope;

struct Scope {
    const Scope *outer;
    Fields variables;
};

/* For a NODE_SCOPE. NULL if the rendering has failed. */
Scope *open_scope(Jinja *jinja, const Node *node, const Scope *outer);

/* Forgets its variables, for a loop's next round. */
void reset_scope(Jinja *jinja, Scope *scope, const Node *node);

/* NULL if there is none. */
const Value *find_variable(Jinja *jinja, const Scope *scope, const Value *name);
void define_variable(Jinja *jinja, Scope *scope, const char *name, const Value *value);

/* A tuple of targets unpacks the value. */
void assign(Jinja *jinja, Scope *scope, const Node *target, const Value *value);
