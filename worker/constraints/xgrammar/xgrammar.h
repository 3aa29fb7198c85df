/* Wraps the XGrammar library for C. No C++ exception escapes these functions. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

#include "common/buffer.h"

typedef struct XgCompiler XgCompiler;
typedef struct XgGrammar XgGrammar;
typedef struct XgMatcher XgMatcher;

/* Fails in a build without XGrammar, in which the other functions must not be called. */
Status xg_check_presence(void);

/* `spellings` has the bytes of each token. A token that has no bytes is never allowed. */
Status xg_compiler_create(const Text *spellings, size_t vocab_size, XgCompiler **compiler);
size_t xg_compiler_size(const XgCompiler *compiler);
void xg_compiler_destroy(XgCompiler *compiler);

typedef enum {
    XG_EBNF,
    XG_LARK,
} XgSyntax;

/* The memory and the time that a compile may use. */
typedef struct {
    size_t bytes;   /* The most memory at any one time, including the compiled grammar. */
    double seconds; /* The processor time left. The compile subtracts what it has used. */
} XgAllowance;

/*
 * Compiles a grammar. OUT_OF_RANGE means that the allowance is too small. A compile ends early if
 * its request is cancelled: see cancellation.h. Threads may share a compiler.
 */
Status xg_compile(const XgCompiler *compiler, XgSyntax syntax, Text source, XgAllowance *allowance,
                  XgGrammar **grammar);
size_t xg_grammar_size(const XgGrammar *grammar);
void xg_grammar_destroy(XgGrammar *grammar);

Status xg_matcher_create(const XgGrammar *grammar, XgMatcher **matcher);

/* Reads a token. Fails, and changes nothing, if the token may not come next. */
Status xg_matcher_accept(XgMatcher *matcher, uint32_t token);
Status xg_matcher_undo(XgMatcher *matcher, size_t count);
Status xg_matcher_measure_forced(XgMatcher *matcher, size_t *size);
Status xg_matcher_fill_mask(XgMatcher *matcher, uint32_t *mask, bool *is_complete);
void xg_matcher_destroy(XgMatcher *matcher);

#ifdef __cplusplus
}
#endif
