/* XGrammar, for C. No exception passes these functions. */
#pragma once

#include "common/buffer.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct XgCompiler XgCompiler;
typedef struct XgGrammar XgGrammar;
typedef struct XgMatcher XgMatcher;

/* Fails in a build without XGrammar. The rest must not be called there. */
Status xg_check_presence(void);

/* `spellings` has the bytes of each token. One that has none is never allowed. */
Status xg_compiler_create(const Text *spellings, size_t vocab_size, XgCompiler **compiler);
void xg_compiler_destroy(XgCompiler *compiler);

typedef struct {
    /* Asked again and again, with the size and the processor time so far. A failure ends it. */
    Status (*check)(size_t bytes, double seconds);
    size_t most_states;
    size_t most_working_bytes; /* While its source is parsed. */
} XgLimits;

/* `source` is the JSON of one of XGrammar's structural tags. Threads may share a compiler. */
Status xg_compile(XgCompiler *compiler, Text source, const XgLimits *limits, XgGrammar **grammar);
size_t xg_grammar_size(const XgGrammar *grammar);
void xg_grammar_destroy(XgGrammar *grammar);

Status xg_matcher_create(const XgGrammar *grammar, XgMatcher **matcher);
Status xg_matcher_accept(XgMatcher *matcher, uint32_t token);
Status xg_matcher_undo(XgMatcher *matcher, size_t count);
Status xg_matcher_measure_forced(XgMatcher *matcher, size_t *size);
Status xg_matcher_fill_mask(XgMatcher *matcher, uint32_t *mask, bool *is_complete);
void xg_matcher_destroy(XgMatcher *matcher);

#ifdef __cplusplus
}
#endif
