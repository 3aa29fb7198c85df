/*
 * Turns a grammar's source into rules and their automata, within limits.
 *
 * XGrammar does that in one call, which a few lines can keep busy for minutes and gigabytes, and
 * which recurses once for each rule of a chain. So the call gets a thread with a large stack, and
 * is ended from inside one of its allocations when it passes a limit or is no longer wanted.
 */
#pragma once

#include <xgrammar/xgrammar.h>

extern "C" {
#include "common/buffer.h"
}

#include "worker/constraints/xgrammar.h"

/* It throws what XGrammar does. `seconds` is the processor time that it took. */
Status xg_parse(xgrammar::GrammarCompiler &compiler, Text source, const XgLimits &limits,
                xgrammar::CompiledGrammar *compiled, double *seconds);
