/* Turns a syntax tree into a deterministic automaton, by the subset construction. */
#pragma once

#include "worker/constraints/regular/syntax/syntax.h"

/*
 * The automaton accepts the texts that begin with a match of `root`. The caller frees the scratch
 * memory that this uses.
 */
const Automaton *determinize(const Syntax *syntax, NodeId root);
