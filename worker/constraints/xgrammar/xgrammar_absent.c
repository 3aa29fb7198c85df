/* Stands in for xgrammar.cpp in a build without XGrammar. */
#include "worker/constraints/xgrammar/xgrammar.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

Status xg_check_presence(void)
{
    return failure(STATUS_UNIMPLEMENTED, "it needs XGrammar, which this build was made without");
}

Status xg_compiler_create(const Text *spellings, size_t vocab_size, XgCompiler **compiler)
{
    return xg_check_presence();
}

size_t xg_compiler_size(const XgCompiler *compiler)
{
    return 0;
}

void xg_compiler_destroy(XgCompiler *compiler)
{
}

Status xg_compile(const XgCompiler *compiler, XgSyntax syntax, Text source, XgAllowance *allowance,
                  XgGrammar **grammar)
{
    return xg_check_presence();
}

size_t xg_grammar_size(const XgGrammar *grammar)
{
    return 0;
}

void xg_grammar_destroy(XgGrammar *grammar)
{
}

Status xg_matcher_create(const XgGrammar *grammar, XgMatcher **matcher)
{
    return xg_check_presence();
}

Status xg_matcher_accept(XgMatcher *matcher, uint32_t token)
{
    return xg_check_presence();
}

Status xg_matcher_undo(XgMatcher *matcher, size_t count)
{
    return xg_check_presence();
}

Status xg_matcher_measure_forced(XgMatcher *matcher, size_t *size)
{
    return xg_check_presence();
}

Status xg_matcher_fill_mask(XgMatcher *matcher, uint32_t *mask, bool *is_complete)
{
    return xg_check_presence();
}

void xg_matcher_destroy(XgMatcher *matcher)
{
}

/* NOLINTEND(misc-unused-parameters) */
