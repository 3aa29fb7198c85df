/* The keys of a sequence's pages in the prefix cache. prefix_cache.h says what a key is made of. */
#pragma once

#include "scheduler/sequence.h"

/* Returns the key that stands before page `index` of these pages, or NULL if there is none. */
const Digest *key_before(const PagePool *pool, const Scope *scope, const uint32_t *pages,
                         size_t index);

/* Computes the key of page `index` of the extended sequence. Returns false if it has none. */
bool key_of_page(const PagePool *pool, const Sequence *sequence, const Extension *extension,
                 const Digest *previous, size_t index, Digest *key);

/* Does the same for the sequence as it is. */
bool key_of_own_page(const PagePool *pool, const Sequence *sequence, size_t index, Digest *key);

/* Counts the pages that lie wholly before the extension's first output. */
size_t cacheable_pages(const PagePool *pool, const Extension *extension);
