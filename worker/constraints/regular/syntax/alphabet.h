/*
 * Characters that an automaton treats alike share a symbol, and its edges are labelled with
 * symbols. So \p{L} costs a state one edge, and not one for each of its 650 ranges.
 *
 * Symbols are numbered in the order of their first characters. Surrogates belong to no symbol,
 * although an interval may span them.
 */
#pragma once

#include "worker/constraints/regular/automaton.h"
#include "worker/constraints/regular/interner.h"

enum {
    FIRST_SURROGATE = 0xD800,
    AFTER_SURROGATES = 0xE000,
};

/* An interval ends where the next begins. */
typedef struct {
    uint32_t first;
    uint32_t symbol;
} Interval;

typedef struct {
    const Interval *intervals; /* The first begins at 0. Neighbours have different symbols. */
    uint32_t interval_count;
    uint32_t symbol_count;
} Alphabet;

/* The index of the interval that a code point lies in. */
uint32_t alphabet_find(const Alphabet *alphabet, uint32_t code_point);
Range alphabet_range(const Alphabet *alphabet, uint32_t interval);

static inline bool is_character(uint32_t code_point)
{
    return code_point < FIRST_SURROGATE ||
           (code_point >= AFTER_SURROGATES && code_point <= LAST_CODE_POINT);
}

/* The number of code points in a range that are not surrogates. */
uint32_t count_code_points(Range range);

/* A zeroed builder is ready. It lives in scratch memory, and so does its alphabet. */
typedef struct {
    LIST(Interval) intervals;
    Interner labels; /* A symbol is the number of its label. */
} AlphabetBuilder;

/* Each range goes on from the one before. Ranges with equal labels get the same symbol. */
void alphabet_add(Workspace *workspace, AlphabetBuilder *builder, Range range, Values label);
Alphabet alphabet_built(const AlphabetBuilder *builder);

/* Takes inversion lists. A symbol's label has a bit for each set, which says if it is a member. */
AlphabetBuilder alphabet_of_sets(Workspace *workspace, const Values *sets, size_t count);

/* A symbol's label is the pair of symbols that its characters have in the two alphabets. */
AlphabetBuilder alphabet_of_both(Workspace *workspace, const Alphabet *first,
                                 const Alphabet *second);
