/*
 * Lifts a pattern's counts into bounds on the text's length, where that says the same. An automaton
 * needs a state for each count, and a length needs none: ^#.{1,500}$ is ^#.*$ with 2 to 501
 * characters.
 */
#pragma once

#include "worker/constraints/regular/syntax/syntax.h"

/* Changes the tree. A text matched before exactly if it matches now and has one of these lengths.
 */
Bounds lift_counts(Syntax *syntax, NodeId root);
