/*
 * An alphabet groups the characters that an automaton treats alike into one symbol, and edges are
 * labelled with symbols. So \p{L} costs a state one edge, and not one for each of its 650 ranges.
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

/* A run of code points with one symbol. An interval ends where the next begins. */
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

/* A zeroed builder is ready for use. The builder and its alphabet are in scratch memory. */
typedef struct {
    LIST(Interval) intervals;
    Interner labels; /* A symbol is the number of its label. */
} AlphabetBuilder;

/* Adds the range that follows the last one added. Ranges with equal labels get the same symbol. */
void alphabet_add(Workspace *workspace, AlphabetBuilder *builder, Range range, Values label);
Alphabet alphabet_built(const AlphabetBuilder *builder);

/*
 * Builds the alphabet that tells apart some sets of characters, given as inversion lists. A
 * symbol's label has a bit for each set, which says if the symbol's characters are in that set.
 */
AlphabetBuilder alphabet_of_sets(Workspace *workspace, const Values *sets, size_t count);

/* Refines two alphabets into one. A symbol's label is its pair of symbols in those two. */
AlphabetBuilder alphabet_of_both(Workspace *workspace, const Alphabet *first,
                                 const Alphabet *second);
