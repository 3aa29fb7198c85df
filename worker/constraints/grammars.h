/*
 * Compiles grammars while the caller waits, and keeps them for other requests within a budget of
 * memory. Those that were used longest ago go first. Any thread may use it.
 */
#pragma once

#include <jansson.h>

#include "worker/constraints/lexicon.h"

typedef struct Grammars Grammars;

typedef struct {
    const Lexicon *lexicon;
    XgGrammar *compiled;
} Grammar;

Status grammars_create(size_t vocab_size, size_t budget, Grammars **grammars);

/* Every grammar must have been released. Accepts NULL. */
void grammars_destroy(Grammars *grammars);

/*
 * `tag` is the `format` of one of XGrammar's structural tags. INVALID_ARGUMENT means that it is
 * malformed or too costly. A compile ends early if its caller has gone: see cancellation.h.
 */
Status grammars_get(Grammars *grammars, const Vocabulary *vocabulary, json_t *tag,
                    const Grammar **grammar);

/* Accepts NULL. */
void grammars_release(Grammars *grammars, const Grammar *grammar);
