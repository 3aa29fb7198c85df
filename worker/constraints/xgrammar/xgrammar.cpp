/* The C++ headers come first, because they use `failure` and `failed`, which are macros in ours. */
#include <dlpack/dlpack.h>
#include <support/logging.h>
#include <xgrammar/xgrammar.h>

extern "C" {
#include "common/log.h"
}

#include "worker/constraints/xgrammar/bounded.h"
#include "worker/constraints/xgrammar/meter.h"
#include "worker/constraints/xgrammar/xgrammar.h"

struct XgCompiler {
    xgrammar::TokenizerInfo tokenizer;
    size_t size;
};

struct XgGrammar {
    xgrammar::CompiledGrammar compiled;
    size_t size;
};

struct XgMatcher {
    xgrammar::GrammarMatcher matcher;
    xgrammar::TokenizerInfo tokenizer;
    int64_t mask_words;
};

void xgrammar::LogFatalImpl(const std::string & /*file*/, int /*lineno*/,
                            const std::string &message)
{
    throw std::runtime_error(message);
}

void xgrammar::LogMessageImpl(const std::string & /*file*/, int /*lineno*/, int /*level*/,
                              const std::string &message)
{
    log_warning("XGrammar: %s", message.c_str());
}

namespace
{

/* While one grammar is compiled, a third of this cache keeps the masks of rules that are alike. */
constexpr int64_t COMPILER_CACHE_SIZE = 24 << 20;

template <typename Work> Status guarded(StatusCode code, const Work &work) noexcept
{
    try {
        return work();
    } catch (const std::bad_alloc &) {
        return out_of_memory("a grammar");
    } catch (const std::exception &error) {
        return failure(code, "%s", error.what());
    }
}

/* XGrammar is told of no end token: each prompt has its own, and the engine allows them. */
xgrammar::TokenizerInfo read_tokens(const Text *spellings, size_t vocab_size)
{
    std::vector<std::string> tokens(vocab_size);

    for (size_t token = 0; token < vocab_size; token++) {
        tokens[token].assign(spellings[token].data, spellings[token].size);
    }
    return {tokens, xgrammar::VocabType::RAW, (int)vocab_size, std::vector<int32_t>{}};
}

/*
 * Each grammar gets a compiler of its own. A shared one would cache failures for ever, even those
 * of an interruption, and would give one caller another's masks if a weak hash collided.
 */
xgrammar::CompiledGrammar compile(const xgrammar::TokenizerInfo &tokenizer, XgSyntax syntax,
                                  const std::string &source)
{
    xgrammar::GrammarCompiler compiler(tokenizer, /*max_threads=*/1, /*cache_enabled=*/true,
                                       COMPILER_CACHE_SIZE);

    return syntax == XG_LARK ? compiler.CompileLark(source) : compiler.CompileGrammar(source);
}

/* XGrammar would log a warning for a token that has no bytes. */
bool accept(XgMatcher *matcher, uint32_t token)
{
    const std::vector<std::string> &spellings = matcher->tokenizer.GetDecodedVocab();

    return token < spellings.size() && !spellings[token].empty() &&
           matcher->matcher.AcceptToken((int32_t)token);
}

} // namespace

Status xg_check_presence(void)
{
    return success();
}

Status xg_compiler_create(const Text *spellings, size_t vocab_size, XgCompiler **compiler)
{
    return guarded(STATUS_INTERNAL, [&] {
        Meter meter;
        Metering metering(&meter);

        *compiler = new XgCompiler{read_tokens(spellings, vocab_size)};
        (*compiler)->size = (size_t)meter.bytes;
        return success();
    });
}

size_t xg_compiler_size(const XgCompiler *compiler)
{
    return compiler->size;
}

void xg_compiler_destroy(XgCompiler *compiler)
{
    delete compiler;
}

Status xg_compile(const XgCompiler *compiler, XgSyntax syntax, Text source, XgAllowance *allowance,
                  XgGrammar **grammar)
{
    return guarded(STATUS_INVALID_ARGUMENT, [&] {
        xgrammar::CompiledGrammar compiled{xgrammar::NullObj{}};
        size_t size = 0;
        auto work = [&] {
            compiled = compile(compiler->tokenizer, syntax, {source.data, source.size});
        };

        TRY(run_bounded(work, source.size, allowance, &size));
        *grammar = new XgGrammar{compiled, size};
        return success();
    });
}

size_t xg_grammar_size(const XgGrammar *grammar)
{
    return grammar->size;
}

void xg_grammar_destroy(XgGrammar *grammar)
{
    delete grammar;
}

Status xg_matcher_create(const XgGrammar *grammar, XgMatcher **matcher)
{
    return guarded(STATUS_INVALID_ARGUMENT, [&] {
        xgrammar::TokenizerInfo tokenizer = grammar->compiled.GetTokenizerInfo();

        *matcher = new XgMatcher{
            {grammar->compiled}, tokenizer, xgrammar::GetBitmaskSize(tokenizer.GetVocabSize())};
        return success();
    });
}

Status xg_matcher_accept(XgMatcher *matcher, uint32_t token)
{
    return guarded(STATUS_INTERNAL, [&] {
        return accept(matcher, token)
                   ? success()
                   : failure(STATUS_INTERNAL, "the grammar does not take token %u", token);
    });
}

Status xg_matcher_undo(XgMatcher *matcher, size_t count)
{
    return guarded(STATUS_INTERNAL, [&] {
        matcher->matcher.Rollback((int)count);
        return success();
    });
}

Status xg_matcher_measure_forced(XgMatcher *matcher, size_t *size)
{
    return guarded(STATUS_INTERNAL, [&] {
        *size = matcher->matcher.FindJumpForwardString().size();
        return success();
    });
}

Status xg_matcher_fill_mask(XgMatcher *matcher, uint32_t *mask, bool *is_complete)
{
    return guarded(STATUS_INTERNAL, [&] {
        DLTensor tensor{mask, {kDLCPU, 0}, 1, xgrammar::GetBitmaskDLType(), &matcher->mask_words};

        matcher->matcher.FillNextTokenBitmask(&tensor);
        *is_complete = matcher->matcher.IsCompleted();
        return success();
    });
}

void xg_matcher_destroy(XgMatcher *matcher)
{
    delete matcher;
}
