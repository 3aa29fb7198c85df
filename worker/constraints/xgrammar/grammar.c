#include "worker/constraints/xgrammar/grammar.h"

#include <malloc.h>
#include <stdlib.h>

#include "common/hash.h"
#include "worker/constraints/xgrammar/slots.h"

#define MAX_SOURCE_SIZE (64 * KIBIBYTE)
#define MAX_GRAMMAR_SIZE (64 * MEBIBYTE)
#define MAX_COMPILE_SECONDS 10.0

/* A compile that outgrows a small slot starts again in a large one. All slots take 768 MiB. */
#define SMALL_SLOT_SIZE (32 * MEBIBYTE)
#define LARGE_SLOT_SIZE (256 * MEBIBYTE)
static SlotPool small_slots = SLOT_POOL(small_slots, 8);
static SlotPool large_slots = SLOT_POOL(large_slots, 2);

enum {
    MAX_SOURCE_PARTS = 4096
};

/* The arguments of grammar_get. */
typedef struct {
    Cache *cache;
    const Vocabulary *vocabulary;
    const Digest *vocabulary_digest;
    size_t vocab_size;
    Text source;
    const char *tenant;
} Order;

typedef struct {
    CacheEntry *compiler; /* The grammar shares the compiler's tables, so it holds their entry. */
    XgGrammar *compiled;
} CachedGrammar;

static Status create_compiler(void *context, void **value, size_t *size)
{
    const Order *order = context;
    XgCompiler *compiler = NULL;
    Text *spellings = calloc(order->vocab_size, sizeof *spellings);
    if (spellings == NULL) {
        return out_of_memory("a grammar's vocabulary");
    }

    for (uint32_t token = 0; token < order->vocab_size; token++) {
        bool is_special = vocabulary_entry(order->vocabulary, token).special_size > 0;

        spellings[token] = is_special ? text_of("") : vocabulary_spelling(order->vocabulary, token);
    }

    Status status = xg_compiler_create(spellings, order->vocab_size, &compiler);
    free(spellings);
    TRY(status);

    *value = compiler;
    *size = xg_compiler_size(compiler);
    return success();
}

static void destroy_compiler(void *compiler)
{
    xg_compiler_destroy(compiler);
}

static const CacheKind compiler_kind = {create_compiler, destroy_compiler, .is_essential = true};

/* As in vLLM, a grammar without EBNF's ::= is taken to be in Lark's syntax. */
static XgSyntax syntax_of(Text source)
{
    return source.size > 0 && memmem(source.data, source.size, "::=", 3) != NULL ? XG_EBNF
                                                                                 : XG_LARK;
}

static Status compile_in_slot(SlotPool *pool, const Order *order, XgAllowance *allowance,
                              CachedGrammar *grammar)
{
    Slot slot;
    TRY(slot_take(pool, order->tenant, &slot));

    Status status = grammar->compiler != NULL
                        ? success()
                        : cache_get(order->cache, &compiler_kind, order->vocabulary_digest,
                                    (void *)order, &grammar->compiler);
    if (!failed(status)) {
        status = xg_compile(cache_value(grammar->compiler), syntax_of(order->source), order->source,
                            allowance, &grammar->compiled);
    }
    slot_give_back(pool, &slot);
    return status;
}

static Status compile(const Order *order, CachedGrammar *grammar)
{
    XgAllowance allowance = {SMALL_SLOT_SIZE, MAX_COMPILE_SECONDS};
    Status status = compile_in_slot(&small_slots, order, &allowance, grammar);

    if (status.code == STATUS_OUT_OF_RANGE && allowance.seconds > 0) {
        allowance.bytes = LARGE_SLOT_SIZE;
        status = compile_in_slot(&large_slots, order, &allowance, grammar);
        malloc_trim(0);
    }

    if (status.code == STATUS_OUT_OF_RANGE) {
        return allowance.seconds > 0
                   ? failure(STATUS_INVALID_ARGUMENT, "the grammar takes over %zu MiB to compile",
                             LARGE_SLOT_SIZE / MEBIBYTE)
                   : failure(STATUS_INVALID_ARGUMENT, "the grammar takes over %g s to compile",
                             MAX_COMPILE_SECONDS);
    }
    if (!failed(status) && xg_grammar_size(grammar->compiled) > MAX_GRAMMAR_SIZE) {
        return failure(STATUS_INVALID_ARGUMENT, "the grammar compiles to over the limit of %zu MiB",
                       MAX_GRAMMAR_SIZE / MEBIBYTE);
    }
    return status;
}

static void destroy_grammar(void *value)
{
    CachedGrammar *grammar = value;

    xg_grammar_destroy(grammar->compiled);
    cache_release(grammar->compiler);
    free(grammar);
}

static Status create_grammar(void *order, void **value, size_t *size)
{
    CachedGrammar *grammar = calloc(1, sizeof *grammar);
    if (grammar == NULL) {
        return out_of_memory("a grammar");
    }

    Status status = compile(order, grammar);
    if (failed(status)) {
        destroy_grammar(grammar);
        return status;
    }
    *value = grammar;
    *size = xg_grammar_size(grammar->compiled);
    return success();
}

static const CacheKind grammar_kind = {create_grammar, destroy_grammar};

/* Each line or bracket may become a rule, and XGrammar's stack grows with a chain of rules. */
static size_t count_lines_and_brackets(Text source)
{
    size_t count = 0;

    for (size_t index = 0; index < source.size; index++) {
        count += strchr("\n\r([{", source.data[index]) != NULL;
    }
    return count;
}

static Status check_source(Text source)
{
    if (source.size > MAX_SOURCE_SIZE) {
        return failure(STATUS_INVALID_ARGUMENT, "the grammar is over the limit of %zu KiB",
                       MAX_SOURCE_SIZE / KIBIBYTE);
    }
    if (count_lines_and_brackets(source) > MAX_SOURCE_PARTS) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "the grammar is over the limit of %d lines and opening brackets together",
                       MAX_SOURCE_PARTS);
    }
    return success();
}

Status grammar_get(Cache *cache, const Vocabulary *vocabulary, const Digest *vocabulary_digest,
                   size_t vocab_size, const char *tenant, Text source, CacheEntry **entry)
{
    Order order = {cache, vocabulary, vocabulary_digest, vocab_size, source, tenant};
    Digest key;

    TRY(xg_check_presence());
    TRY(check_source(source));

    Hash hash = hash_start();
    hash_bytes(&hash, vocabulary_digest, sizeof *vocabulary_digest);
    hash_bytes(&hash, source.data, source.size);
    TRY(hash_finish(&hash, &key));
    return cache_get(cache, &grammar_kind, &key, &order, entry);
}

const XgGrammar *grammar_compiled(const CacheEntry *entry)
{
    return ((const CachedGrammar *)cache_value(entry))->compiled;
}
