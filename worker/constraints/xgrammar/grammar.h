/* A caller's context-free grammar, in EBNF or in Lark's syntax. XGrammar follows these. */
#pragma once

#include "worker/constraints/cache.h"
#include "worker/constraints/xgrammar/xgrammar.h"
#include "worker/text/vocabulary.h"

/*
 * Compiles a grammar while the caller waits, or finds it in the cache. The entry's value is read
 * with grammar_compiled. `vocabulary_digest` stands for the vocabulary in the cache's keys, and
 * `vocab_size` is the model's. Special tokens are never allowed. INVALID_ARGUMENT means that the
 * source is malformed or too costly. A compile counts against the share of `tenant`.
 */
Status grammar_get(Cache *cache, const Vocabulary *vocabulary, const Digest *vocabulary_digest,
                   size_t vocab_size, const char *tenant, Text source, CacheEntry **entry);

const XgGrammar *grammar_compiled(const CacheEntry *entry);
