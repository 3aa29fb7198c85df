/*
 * Builds the nondeterministic automaton (NFA) of a syntax tree. Its states are called positions.
 * They are made when they are first reached, so a repeat is unrolled only as far as it is needed.
 */
#pragma once

#include "worker/constraints/regular/syntax/syntax.h"

typedef uint32_t PositionId;

#define MATCHED 0 /* At this position, nothing is left to match. */
#define NO_POSITION UINT32_MAX

/* A position is what is left to match: a node, and then another position. */
typedef struct {
    NodeId node;
    Bounds counts; /* For a repeat, these are the counts that are left. */
    PositionId rest;

    /* Positions that differ only in their counts have the same shape. See nfa_covers. */
    uint32_t shape;

    bool has_branches;
    PositionId branches[2];
} Position;

typedef struct {
    const Syntax *syntax;
    LIST(Position) positions;
    Interner numbers;
    Interner shapes;
} Nfa;

Nfa nfa_start(const Syntax *syntax);

/* Returns the position at which `node`, and nothing after it, is left to match. */
PositionId nfa_enter(Nfa *nfa, NodeId node);

/*
 * Gives the two positions that follow without reading a character. Either may be NO_POSITION. The
 * position's node must be a sequence, an alternative, a repeat or empty.
 */
void nfa_branch(Nfa *nfa, PositionId id, PositionId branches[2]);

/*
 * Whether the first position matches all that the second does, as x{0,5}y does with x{0,3}y. The
 * two positions must have the same shape.
 */
bool nfa_covers(const Nfa *nfa, PositionId first, PositionId second);
