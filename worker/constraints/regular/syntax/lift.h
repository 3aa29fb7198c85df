/*
 * Lifts a pattern's counts into bounds on the text's length, where that says the same. An automaton
 * needs a state for each count, and a length needs none: ^#.{1,500}$ is ^#.*$ with 2 to 501
 * characters.
 */
#pragma once

#include "worker/constraints/regular/syntax/syntax.h"

/*
 * Rewrites the tree, and returns the bounds. A text matched the old tree exactly if it matches the
 * new one and its length is within the bounds.
 */
Bounds lift_counts(Syntax *syntax, NodeId root);
