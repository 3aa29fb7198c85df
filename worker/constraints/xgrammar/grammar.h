/* Compiles and caches a request's context-free grammar, in EBNF or Lark's syntax, with XGrammar. */
#pragma once

#include "worker/constraints/cache.h"
#include "worker/constraints/xgrammar/xgrammar.h"
#include "worker/text/vocabulary.h"

/*
 * Compiles a grammar while the caller waits, or finds it in the cache. Read the entry's value with
 * grammar_compiled. `vocabulary_digest` stands for the vocabulary in the cache's keys, and
 * `vocab_size` is the model's number of logits. The grammar never allows special tokens.
 * INVALID_ARGUMENT means that the source is malformed or too costly. A compile takes one of the
 * slots that `tenant` may have (see slots.h).
 */
Status grammar_get(Cache *cache, const Vocabulary *vocabulary, const Digest *vocabulary_digest,
                   size_t vocab_size, const char *tenant, Text source, CacheEntry **entry);

const XgGrammar *grammar_compiled(const CacheEntry *entry);
