#include <dlpack/dlpack.h>
#include <xgrammar/xgrammar.h>

/* Not among its public headers. It lets a compile go state by state, and so be given up. */
#include <compiled_grammar_impl.h>

extern "C" {
#include "common/buffer.h"
#include "common/log.h"
#include "common/system.h"
}

#include "worker/constraints/xgrammar_parse.h"

struct XgCompiler {
    xgrammar::GrammarCompiler compiler;
};

struct XgGrammar {
    xgrammar::CompiledGrammar compiled;
};

struct XgMatcher {
    xgrammar::GrammarMatcher matcher;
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

/* A third of it keeps the masks of rules that grammars have in common; the rest is unused. */
constexpr int64_t COMPILER_CACHE_SIZE = 48 << 20;
constexpr size_t STATES_BETWEEN_SIZINGS = 1024;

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

/* Each state that takes a byte has a mask, which may take milliseconds. */
Status compute_masks(xgrammar::CompiledGrammar &compiled, const XgLimits &limits, double spent)
{
    const xgrammar::Grammar &grammar = compiled->grammar;
    double start = system_thread_seconds() - spent;
    size_t count = 0;
    size_t bytes = 0;

    if ((size_t)grammar->complete_fsm.NumStates() > limits.most_states) {
        return failure(STATUS_INVALID_ARGUMENT, "its grammar is over the limit of %zu states",
                       limits.most_states);
    }

    for (int32_t rule = 0; rule < grammar->NumRules(); rule++) {
        const auto &machine = grammar->per_rule_fsms[(size_t)rule]->GetFsm();
        std::unordered_set<int> states;

        machine.GetReachableStates(&states);
        for (int state : states) {
            if (machine.IsScanableState(state)) {
                compiled->GetAdaptiveTokenMask({rule, grammar->GetRule(rule).body_expr_id, state,
                                                xgrammar::ParserState::kNoPrevInputPos});
                bytes = ++count % STATES_BETWEEN_SIZINGS == 0 ? compiled.MemorySizeBytes() : bytes;
                TRY(limits.check(bytes, system_thread_seconds() - start));
            }
        }
    }

    xgrammar::PopulateRepeatInteriorBitsets(grammar, compiled->tokenizer_info,
                                            &compiled->adaptive_token_mask_cache);
    compiled->enable_dynamic_compilation = false; /* No mask is missing, so none needs a lock. */
    return limits.check(compiled.MemorySizeBytes(), system_thread_seconds() - start);
}

} // namespace

Status xg_check_presence(void)
{
    return success();
}

Status xg_compiler_create(const Text *spellings, size_t vocab_size, XgCompiler **compiler)
{
    return guarded(STATUS_INTERNAL, [&] {
        std::vector<std::string> tokens(vocab_size);

        for (size_t token = 0; token < vocab_size; token++) {
            tokens[token].assign(spellings[token].data, spellings[token].size);
        }

        /* It is told of no end token: each prompt has its own, and the engine allows them. */
        xgrammar::TokenizerInfo tokenizer(tokens, xgrammar::VocabType::RAW, (int)vocab_size,
                                          std::vector<int32_t>{});
        *compiler = new XgCompiler{{tokenizer, /*max_threads=*/1, /*cache_enabled=*/true,
                                    COMPILER_CACHE_SIZE, /*enable_dynamic_compilation=*/true}};
        return success();
    });
}

void xg_compiler_destroy(XgCompiler *compiler)
{
    delete compiler;
}

Status xg_compile(XgCompiler *compiler, Text source, const XgLimits *limits, XgGrammar **grammar)
{
    return guarded(STATUS_INVALID_ARGUMENT, [&] {
        xgrammar::CompiledGrammar compiled{xgrammar::NullObj{}};
        double seconds = 0;

        TRY(xg_parse(compiler->compiler, source, *limits, &compiled, &seconds));
        TRY(compute_masks(compiled, *limits, seconds));
        *grammar = new XgGrammar{compiled};
        return success();
    });
}

size_t xg_grammar_size(const XgGrammar *grammar)
{
    return grammar->compiled.MemorySizeBytes();
}

void xg_grammar_destroy(XgGrammar *grammar)
{
    delete grammar;
}

Status xg_matcher_create(const XgGrammar *grammar, XgMatcher **matcher)
{
    return guarded(STATUS_INVALID_ARGUMENT, [&] {
        int vocab_size = grammar->compiled.GetTokenizerInfo().GetVocabSize();

        *matcher = new XgMatcher{{grammar->compiled}, xgrammar::GetBitmaskSize(vocab_size)};
        return success();
    });
}

Status xg_matcher_accept(XgMatcher *matcher, uint32_t token)
{
    return guarded(STATUS_INTERNAL, [&] {
        return matcher->matcher.AcceptToken((int32_t)token)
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
