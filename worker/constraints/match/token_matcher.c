#include "worker/constraints/match/token_matcher.h"

#include <stdlib.h>
#include <string.h>

#include "worker/constraints/match/masks.h"
#include "worker/constraints/xgrammar/grammar.h"
#include "worker/forward/sampling.h"

#define LEAST_GARBAGE (32 * KIBIBYTE)

/*
 * A matcher's first bytes are not charged to its request. An ordinary answer needs no more, so it
 * finishes even while other requests have used up the memory budget.
 */
#define UNCHARGED_SIZE (128 * KIBIBYTE)

enum {
    MAX_FORCED = 64
};

/* The matcher's state between two tokens. Its threads are in scratch memory. */
typedef struct {
    Thread *threads;
    size_t count;
    size_t answer_size;
} Snapshot;

/* XGrammar's matcher has read `length` of the answer's tokens, from `start` on. */
typedef struct {
    XgMatcher *bytes;
    size_t start;
    size_t length;
} GrammarMatcher;

typedef struct {
    Matcher table;
    const FrameConstraint *constraint;
    const Lexicon *lexicon;
    ByteMatcher bytes;
    GrammarMatcher grammar;

    IdList tokens;
    Snapshot snapshots[MAX_DRAFT + 1]; /* A ring, indexed by the number of tokens read. */
    /* The size of the scratch memory after the last garbage collection. */
    size_t live_size;
    /* This region is empty except during a garbage collection. */
    Region old_scratch;
    size_t charged_size;

    /* These fields hold the arguments and results of the call that is running. */
    MaskWriter writer;
    uint32_t token;
    bool is_complete;
    size_t forced_size;
} FrameMatcher;

static Snapshot *current_snapshot(FrameMatcher *matcher)
{
    return &matcher->snapshots[matcher->tokens.count % COUNT_OF(matcher->snapshots)];
}

static Thread *copy_threads(Workspace *workspace, const Thread *threads, size_t count)
{
    return memcpy(workspace_borrow(workspace, count, sizeof *threads), threads,
                  count * sizeof *threads);
}

/*
 * Saves the threads as the current snapshot. At most one thread of the grammar is kept: one that
 * has just reached the grammar replaces one that started earlier.
 */
static void save(FrameMatcher *matcher, Threads threads)
{
    ByteMatcher *bytes = &matcher->bytes;
    Snapshot saved = {
        workspace_borrow(&bytes->workspace, threads.end - threads.first, sizeof(Thread)),
        .answer_size = bytes->answer.size};
    Thread *grammar = NULL;

    for (size_t index = threads.first; index < threads.end; index++) {
        Thread thread = *byte_matcher_thread(bytes, index);

        if (thread.frame->kind != FRAME_GRAMMAR) {
            saved.threads[saved.count++] = thread;
        } else if (grammar == NULL || thread.grammar_steps == 0) {
            grammar = grammar != NULL ? grammar : &saved.threads[saved.count++];
            *grammar = thread;
            grammar->grammar_steps++;
        }
    }
    *current_snapshot(matcher) = saved;
}

/* Puts the snapshot's threads on an empty stack, except the grammar's, which goes in `grammar`. */
static Threads load(FrameMatcher *matcher, const Thread **grammar)
{
    const Snapshot *snapshot = current_snapshot(matcher);
    ByteMatcher *bytes = &matcher->bytes;

    bytes->answer.size = snapshot->answer_size;
    bytes->threads.size = 0;
    *grammar = NULL;
    for (size_t index = 0; index < snapshot->count; index++) {
        if (snapshot->threads[index].frame->kind == FRAME_GRAMMAR) {
            *grammar = &snapshot->threads[index];
        } else {
            byte_matcher_push(bytes, snapshot->threads[index]);
        }
    }
    return (Threads){0, byte_matcher_thread_count(bytes)};
}

static Status shorten_grammar(GrammarMatcher *grammar, size_t length)
{
    size_t count = grammar->length - smaller(length, grammar->length);

    grammar->length -= count;
    return count > 0 ? xg_matcher_undo(grammar->bytes, count) : success();
}

/* Brings XGrammar's matcher to where the grammar's thread is, after an undo or a new start. */
static XgMatcher *catch_up(FrameMatcher *matcher, const Thread *thread)
{
    Workspace *workspace = &matcher->bytes.workspace;
    GrammarMatcher *grammar = &matcher->grammar;
    size_t length = thread->grammar_steps - 1;
    size_t start = matcher->tokens.count - length;

    workspace_check(workspace, shorten_grammar(grammar, start == grammar->start ? length : 0));
    for (grammar->start = start; grammar->length < length; grammar->length++) {
        workspace_check(
            workspace,
            xg_matcher_accept(grammar->bytes, matcher->tokens.items[start + grammar->length]));
    }
    return grammar->bytes;
}

/* Copies what the snapshots still use to new memory, and frees the garbage of a long answer. */
static void collect_garbage(FrameMatcher *matcher)
{
    Workspace *workspace = &matcher->bytes.workspace;

    matcher->old_scratch = workspace->scratch;
    workspace->scratch = (Region){0};
    for (size_t step = 0; step < COUNT_OF(matcher->snapshots); step++) {
        Snapshot *snapshot = &matcher->snapshots[step];

        if (snapshot->count > 0) {
            snapshot->threads = copy_threads(workspace, snapshot->threads, snapshot->count);
        }
        for (size_t index = 0; index < snapshot->count; index++) {
            snapshot->threads[index].level = level_copy(workspace, snapshot->threads[index].level);
        }
    }
    region_free(&matcher->old_scratch);
    matcher->live_size = workspace->scratch.size;
}

static void read_token(void *context)
{
    FrameMatcher *matcher = context;
    ByteMatcher *bytes = &matcher->bytes;
    const Thread *grammar = NULL;
    Threads threads = load(matcher, &grammar);

    if (grammar != NULL &&
        xg_matcher_accept(catch_up(matcher, grammar), matcher->token).code == STATUS_OK) {
        matcher->grammar.length++;
        threads.end = byte_matcher_push(bytes, *grammar).end;
    }

    Text spelling = matcher->lexicon->spellings[matcher->token];
    threads = byte_matcher_read_text(bytes, threads, spelling);
    if (threads.first == threads.end || spelling.size == 0) {
        workspace_fail(&bytes->workspace, STATUS_INTERNAL, "it does not take token %u",
                       matcher->token);
    }
    workspace_check(&bytes->workspace, id_list_push(&matcher->tokens, matcher->token));
    save(matcher, threads);

    if (bytes->workspace.scratch.size > 2 * matcher->live_size + LEAST_GARBAGE) {
        collect_garbage(matcher);
    }
}

/* XGrammar lets invalid UTF-8 through, so its mask is cut to what any text allows. */
static void write_grammar_mask(FrameMatcher *matcher, const Thread *thread, uint32_t *mask)
{
    ByteMatcher *bytes = &matcher->bytes;
    size_t words = divide_up(matcher->lexicon->vocab_size, 32);
    uint32_t *allowed = workspace_borrow(&bytes->workspace, words, sizeof *allowed);
    bool is_complete = false;

    matcher->writer.mask = workspace_borrow(&bytes->workspace, words, sizeof *mask);
    mask_add_tokens(&matcher->writer, byte_matcher_push(bytes, *thread));
    workspace_check(&bytes->workspace,
                    xg_matcher_fill_mask(catch_up(matcher, thread), allowed, &is_complete));

    for (size_t word = 0; word < words; word++) {
        mask[word] |= allowed[word] & matcher->writer.mask[word];
    }
    matcher->is_complete |= is_complete && thread->size == 0;
}

static void write_mask(void *context)
{
    FrameMatcher *matcher = context;
    const Thread *grammar = NULL;
    Threads threads = load(matcher, &grammar);
    ByteMatcherMark start = byte_matcher_mark(&matcher->bytes);

    matcher->is_complete = byte_matcher_find(&matcher->bytes, threads, FRAME_END) != NULL;
    mask_add_tokens(&matcher->writer, threads);
    if (grammar != NULL) {
        write_grammar_mask(matcher, grammar, matcher->writer.mask);
    }
    byte_matcher_rewind(&matcher->bytes, start);
}

/* Reads the next byte if only one byte is allowed. Otherwise returns no threads. */
static Threads read_forced_byte(ByteMatcher *bytes, Threads threads)
{
    ByteMatcherMark mark = byte_matcher_mark(bytes);
    size_t count = byte_matcher_find(bytes, threads, FRAME_END) != NULL ? 2 : 0;
    uint8_t forced = 0;

    for (size_t step = 0; step <= UINT8_MAX && count < 2; step++) {
        uint8_t byte = (uint8_t)(step + '\t'); /* Whitespace is the likeliest alternative. */
        Threads next = byte_matcher_read(bytes, threads, byte);

        count += next.first < next.end;
        forced = next.first < next.end ? byte : forced;
        byte_matcher_rewind(bytes, mark);
    }
    return count == 1 ? byte_matcher_read(bytes, threads, forced) : (Threads){0};
}

static void count_forced(void *context)
{
    FrameMatcher *matcher = context;
    ByteMatcher *bytes = &matcher->bytes;
    const Thread *grammar = NULL;
    Threads threads = load(matcher, &grammar);
    ByteMatcherMark start = byte_matcher_mark(bytes);

    matcher->forced_size = 0;
    if (grammar != NULL && threads.end == 0) {
        workspace_check(&bytes->workspace, xg_matcher_measure_forced(catch_up(matcher, grammar),
                                                                     &matcher->forced_size));
    }
    while (grammar == NULL && threads.first < threads.end && matcher->forced_size < MAX_FORCED) {
        threads = read_forced_byte(bytes, threads);
        matcher->forced_size += threads.first < threads.end;
    }
    byte_matcher_rewind(bytes, start);
}

/* Charges the request for the memory held between calls. Returns false if that is refused. */
static bool charge(FrameMatcher *matcher, size_t held_size)
{
    MemoryTracker *tracker = matcher->constraint->tracker;
    size_t due = held_size - smaller(held_size, UNCHARGED_SIZE);

    if (tracker != NULL && due > matcher->charged_size &&
        !tracker->take(tracker, due - matcher->charged_size)) {
        return false;
    }
    if (tracker != NULL && due < matcher->charged_size) {
        tracker->adjust(tracker, -(ptrdiff_t)(matcher->charged_size - due));
    }
    matcher->charged_size = due;
    return true;
}

/* Runs one call of the matcher, which may use the workspace's whole limit of steps. */
static Status run(FrameMatcher *matcher, void (*work)(void *context))
{
    ByteMatcher *bytes = &matcher->bytes;

    bytes->workspace.steps = 0;
    Status status = workspace_try(&bytes->workspace, work, matcher);
    cache_release(matcher->writer.slice);
    matcher->writer.slice = NULL;

    region_trim(&bytes->workspace.scratch);
    if (!charge(matcher,
                bytes->workspace.scratch.size + bytes->threads.capacity + bytes->answer.capacity)) {
        return out_of_memory("a constraint");
    }
    return status_within("the constraint", status.code == STATUS_OUT_OF_RANGE
                                               ? status_with_code(STATUS_INVALID_ARGUMENT, status)
                                               : status);
}

static Status accept_token(Matcher *table, uint32_t token)
{
    FrameMatcher *matcher = (FrameMatcher *)table;

    matcher->token = token;
    return run(matcher, read_token);
}

static Status undo(Matcher *table, size_t count)
{
    FrameMatcher *matcher = (FrameMatcher *)table;
    size_t length = matcher->tokens.count -= count;

    return shorten_grammar(&matcher->grammar, length - smaller(length, matcher->grammar.start));
}

static Status measure_forced(Matcher *table, size_t *size)
{
    FrameMatcher *matcher = (FrameMatcher *)table;

    TRY(run(matcher, count_forced));
    *size = matcher->forced_size;
    return success();
}

static Status fill_mask(Matcher *table, uint32_t *mask, bool *is_complete)
{
    FrameMatcher *matcher = (FrameMatcher *)table;

    matcher->writer.mask =
        memset(mask, 0, divide_up(matcher->lexicon->vocab_size, 32) * sizeof *mask);
    TRY(run(matcher, write_mask));
    *is_complete = matcher->is_complete;
    return success();
}

static void destroy(Matcher *table)
{
    FrameMatcher *matcher = (FrameMatcher *)table;

    charge(matcher, 0);
    xg_matcher_destroy(matcher->grammar.bytes);
    byte_matcher_free(&matcher->bytes);
    region_free(&matcher->old_scratch);
    id_list_free(&matcher->tokens);
    free(matcher);
}

static void start(void *context)
{
    FrameMatcher *matcher = context;
    const CacheEntry *grammar = matcher->constraint->grammar;

    if (grammar != NULL) {
        workspace_check(&matcher->bytes.workspace,
                        xg_matcher_create(grammar_compiled(grammar), &matcher->grammar.bytes));
    }
    save(matcher, byte_matcher_start(&matcher->bytes, matcher->constraint->start));
}

Status frame_start_matcher(const Constraint *table, Matcher **started)
{
    const FrameConstraint *constraint = (const FrameConstraint *)table;
    FrameMatcher *matcher = malloc(sizeof *matcher);
    if (matcher == NULL) {
        return out_of_memory("a constraint");
    }

    *matcher = (FrameMatcher){{accept_token, undo, measure_forced, fill_mask, destroy},
                              constraint,
                              cache_value(constraint->lexicon)};
    matcher->writer = (MaskWriter){&matcher->bytes, constraint->cache, matcher->lexicon};

    Status status = run(matcher, start);
    if (failed(status)) {
        destroy(&matcher->table);
        return status;
    }
    *started = &matcher->table;
    return success();
}
