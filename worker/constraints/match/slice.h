/*
 * In a string or in free text nearly every token is allowed, and trying them all would take
 * milliseconds. But whether a token stays inside the text depends only on the automaton's state. A
 * slice has that answer for every token, and requests share it. Only the few tokens that may leave
 * the text, such as those with a quote, are left for the matcher to try.
 */
#pragma once

#include "worker/constraints/match/token_trie.h"
#include "worker/constraints/regular/text_rule.h"

typedef struct {
    const TextRule *rule;
    TextPlace place;
    bool is_json;
    char exit_bytes[8]; /* A token with one of these may leave the text. A NUL ends the list. */
    bool exits_at_dead_ends; /* What follows the text may take a token that the rule refuses. */
} SliceQuery;

/* Whether a slice can serve this query, and would be quicker than a walk over all tokens. */
bool slice_is_useful(const SliceQuery *query);

/* The entry's value is the slice. */
Status slice_get(Cache *cache, const Lexicon *lexicon, const SliceQuery *query, CacheEntry **entry);

/* Adds the tokens that stay inside the text to a mask. False if the slice cannot tell them. */
bool slice_fill(const CacheEntry *entry, const SliceQuery *query, uint32_t *mask);

const TokenTrie *slice_exits(const CacheEntry *entry);
