/* The three parts of the interpreter. They call each other: an expression can run a macro. */
#pragma once

#include "worker/text/jinja/builtins/builtins.h"
#include "worker/text/jinja/scopes.h"

struct Macro {
    const Node *node;
    const Scope *scope; /* The scope in which the macro was defined. */
};

/* expressions.c evaluates an expression. A NULL node gives UNDEFINED. */
const Value *evaluate(Jinja *jinja, Scope *scope, const Node *node);

/* calls.c evaluates a NODE_CALL, NODE_FILTER or NODE_TEST, whose first child gave `first`. */
const Value *evaluate_call(Jinja *jinja, Scope *scope, const Node *node, const Value *first);

/* statements.c has the remaining functions. */
void render_block(Jinja *jinja, Scope *scope, const Node *block, Writing *output);

/* Renders a block, and returns its output as a string. */
const Value *capture_block(Jinja *jinja, Scope *scope, const Node *block);

/* Evaluates `loop(subject)` in a recursive loop. */
const Value *recurse_loop(Jinja *jinja, const Loop *loop, const Value *subject);
