/*
 * A slice is a cached mask of the tokens that stay inside a string or free text, for one state of
 * the text's automaton.
 *
 * In such text nearly every token is allowed, and trying them all would take milliseconds. But
 * whether a token stays inside the text depends only on the automaton's state, so requests can
 * share the answer. Only the few tokens that may leave the text, such as those with a quote, are
 * left for the matcher to try. These are the slice's exits.
 */
#pragma once

#include "worker/constraints/match/token_trie.h"
#include "worker/constraints/regular/text_rule.h"

typedef struct {
    const TextRule *rule;
    TextPlace place;
    bool is_json;
    /* A token with one of these bytes may leave the text. A NUL ends the list. */
    char exit_bytes[8];
    /* A token that the rule refuses is an exit too, since the next frame may accept it. */
    bool exits_at_dead_ends;
} SliceQuery;

/* Whether a slice can serve this query, and would be quicker than a walk over all tokens. */
bool slice_is_useful(const SliceQuery *query);

/* Finds or builds the slice for a query. The caller releases the entry. */
Status slice_get(Cache *cache, const Lexicon *lexicon, const SliceQuery *query, CacheEntry **entry);

/*
 * Adds the tokens that stay inside the text to a mask. Returns false, and adds nothing, if the
 * slice cannot tell which of them fit into the length that is left.
 */
bool slice_fill(const CacheEntry *entry, const SliceQuery *query, uint32_t *mask);

/* Returns the trie of the tokens that may leave the text, which the matcher must try. */
const TokenTrie *slice_exits(const CacheEntry *entry);
