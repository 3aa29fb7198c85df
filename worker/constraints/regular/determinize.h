/* Turns a syntax tree into an automaton, by the subset construction. */
#pragma once

#include "worker/constraints/regular/syntax/syntax.h"

/* The automaton accepts the texts that begin with a match of `root`. It leaves scratch memory. */
const Automaton *determinize(const Syntax *syntax, NodeId root);
