/* The three parts of the interpreter. They call each other: an expression can run a macro. */
#pragma once

#include "worker/text/jinja/builtins/builtins.h"
#include "worker/text/jinja/scopes.h"

struct Macro {
    const Node *node;
    const Scope *scope; /* Where it was defined. */
};

/* expressions.c. A missing node is undefined. */
const Value *evaluate(Jinja *jinja, Scope *scope, const Node *node);

/* calls.c, for a NODE_CALL, NODE_FILTER or NODE_TEST whose first child has this value. */
const Value *evaluate_call(Jinja *jinja, Scope *scope, const Node *node, const Value *first);

/* statements.c */
void render_block(Jinja *jinja, Scope *scope, const Node *block, Writing *output);

/* The block's output, as a string. */
const Value *capture_block(Jinja *jinja, Scope *scope, const Node *block);

/* `loop(subject)` */
const Value *recurse_loop(Jinja *jinja, const Loop *loop, const Value *subject);
