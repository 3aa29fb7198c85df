/*
 * Computes the states of the subset construction, extended for lookarounds.
 *
 * A subset is a set of threads, and accepts what any of them does. A thread is a position of the
 * NFA, with the conditions that the lookaheads it has passed have put on the rest of the text. Each
 * condition says that another subset must accept that rest, or must not. Subsets are numbered as
 * they are found, so those in a subset's conditions have lower numbers than it has.
 *
 * A context is what lookbehinds know of the previous character. It has a bit for each set of
 * characters that a lookbehind asks about, which says if the previous character is in that set.
 */
#pragma once

#include "worker/constraints/regular/nfa.h"

enum {
    ACCEPTS_NOTHING, /* This subset has no thread. */
    ACCEPTS_ALL,     /* This subset has a thread that has matched, with no condition. */
};

#define NO_CONDITIONS 0
#define BROKEN_CONDITIONS UINT32_MAX

typedef struct {
    PositionId position;
    uint32_t conditions;
} Thread;

typedef struct {
    Thread thread;
    uint32_t previous; /* The number, from 1, of the previous visit with the same shape, or 0. */
    bool is_covered;
} Visit;

typedef struct {
    Workspace *workspace;
    Nfa nfa;
    Interner threads;    /* A subset's key is its threads, as sorted pairs. */
    Interner conditions; /* Each key is a sorted list of 2 * subset + is_negated. */

    const Values *contexts;
    uint32_t **lookaheads; /* For a lookahead's node, this gives its subset in each context. */

    /* These lists are reused from call to call. */
    LIST(Thread) pending;
    LIST(Visit) visits;
    ValueList last_visits; /* For each shape, this is its last visit, counted from 1. */
    ValueList key;
} Subsets;

void subsets_start(Subsets *subsets, const Syntax *syntax, const Values *contexts,
                   size_t context_count);

/*
 * Returns the epsilon closure of some threads: the subset of all that they reach without reading a
 * character. `threads` has pairs of a position and its conditions.
 */
uint32_t subsets_close(Subsets *subsets, Values threads, uint32_t context);

/*
 * Adds the condition that `subset` accepts the rest of the text, or that it does not. Returns the
 * new list's number, or BROKEN_CONDITIONS if the condition can never hold.
 */
uint32_t subsets_add_condition(Subsets *subsets, uint32_t conditions, uint32_t subset,
                               bool is_negated);
