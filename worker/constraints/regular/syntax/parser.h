/* Parses a regular expression in ECMAScript's syntax, with the leniency of its Annex B. */
#pragma once

#include "worker/constraints/regular/syntax/characters.h"
#include "worker/constraints/regular/syntax/syntax.h"

/*
 * Adds the pattern to the tree, and returns its root. With READING_NARROW, the tree matches only
 * what both ECMAScript and Python match. With READING_WIDE, it matches all that either does.
 */
NodeId parse_pattern(Syntax *syntax, Text pattern, Reading reading);
