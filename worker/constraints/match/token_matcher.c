#include "worker/constraints/match/token_matcher.h"

#include <stdlib.h>
#include <string.h>

#include "worker/constraints/match/masks.h"
#include "worker/constraints/xgrammar/grammar.h"
#include "worker/forward/sampling.h"

#define LEAST_GARBAGE (32 * KIBIBYTE)

/* An ordinary answer needs no more, and so finishes even while others have spent the budget. */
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
    XgMatcher *matcher;
    size_t start;
    size_t length;
} GrammarMatcher;

typedef struct {
    Guide table;
    const FrameConstraint *constraint;
    const Lexicon *lexicon;
    Matcher matcher;
    GrammarMatcher grammar;

    IdList tokens;
    Snapshot snapshots[MAX_DRAFT + 1]; /* A ring, by the number of tokens. */
    size_t live_size;                  /* Of the scratch memory, after the last collection. */
    Region old_scratch;                /* It is empty except during a collection. */
    size_t charged_size;

    /* The arguments and results of the call at hand. */
    MaskWriter writer;
    uint32_t token;
    bool is_complete;
    size_t forced_size;
} FrameGuide;

static Snapshot *current_snapshot(FrameGuide *guide)
{
    return &guide->snapshots[guide->tokens.count % COUNT_OF(guide->snapshots)];
}

static Thread *copy_threads(Workspace *workspace, const Thread *threads, size_t count)
{
    return memcpy(workspace_borrow(workspace, count, sizeof *threads), threads,
                  count * sizeof *threads);
}

/* A grammar that starts here is ready for the next token, and replaces an earlier start. */
static void save(FrameGuide *guide, Threads threads)
{
    Matcher *matcher = &guide->matcher;
    Snapshot saved = {
        workspace_borrow(&matcher->workspace, threads.end - threads.first, sizeof(Thread)),
        .answer_size = matcher->answer.size};
    Thread *grammar = NULL;

    for (size_t index = threads.first; index < threads.end; index++) {
        Thread thread = *matcher_thread(matcher, index);

        if (thread.frame->kind != FRAME_GRAMMAR) {
            saved.threads[saved.count++] = thread;
        } else if (grammar == NULL || thread.grammar_steps == 0) {
            grammar = grammar != NULL ? grammar : &saved.threads[saved.count++];
            *grammar = thread;
            grammar->grammar_steps++;
        }
    }
    *current_snapshot(guide) = saved;
}

/* Puts the current threads on an empty stack. A grammar's is left out, and given separately. */
static Threads load(FrameGuide *guide, const Thread **grammar)
{
    const Snapshot *snapshot = current_snapshot(guide);
    Matcher *matcher = &guide->matcher;

    matcher->answer.size = snapshot->answer_size;
    matcher->threads.size = 0;
    *grammar = NULL;
    for (size_t index = 0; index < snapshot->count; index++) {
        if (snapshot->threads[index].frame->kind == FRAME_GRAMMAR) {
            *grammar = &snapshot->threads[index];
        } else {
            matcher_push(matcher, snapshot->threads[index]);
        }
    }
    return (Threads){0, matcher_thread_count(matcher)};
}

static Status shorten_grammar(GrammarMatcher *grammar, size_t length)
{
    size_t count = grammar->length - smaller(length, grammar->length);

    grammar->length -= count;
    return count > 0 ? xg_matcher_undo(grammar->matcher, count) : success();
}

/* Brings XGrammar's matcher to where the grammar's thread is, after an undo or a new start. */
static XgMatcher *catch_up(FrameGuide *guide, const Thread *thread)
{
    Workspace *workspace = &guide->matcher.workspace;
    GrammarMatcher *grammar = &guide->grammar;
    size_t length = thread->grammar_steps - 1;
    size_t start = guide->tokens.count - length;

    workspace_check(workspace, shorten_grammar(grammar, start == grammar->start ? length : 0));
    for (grammar->start = start; grammar->length < length; grammar->length++) {
        workspace_check(workspace, xg_matcher_accept(grammar->matcher,
                                                     guide->tokens.items[start + grammar->length]));
    }
    return grammar->matcher;
}

/* Moves what the snapshots still use to new memory, so that a long answer does not pile it up. */
static void collect_garbage(FrameGuide *guide)
{
    Workspace *workspace = &guide->matcher.workspace;

    guide->old_scratch = workspace->scratch;
    workspace->scratch = (Region){0};
    for (size_t step = 0; step < COUNT_OF(guide->snapshots); step++) {
        Snapshot *snapshot = &guide->snapshots[step];

        if (snapshot->count > 0) {
            snapshot->threads = copy_threads(workspace, snapshot->threads, snapshot->count);
        }
        for (size_t index = 0; index < snapshot->count; index++) {
            snapshot->threads[index].level = level_copy(workspace, snapshot->threads[index].level);
        }
    }
    region_free(&guide->old_scratch);
    guide->live_size = workspace->scratch.size;
}

static void read_token(void *context)
{
    FrameGuide *guide = context;
    Matcher *matcher = &guide->matcher;
    const Thread *grammar = NULL;
    Threads threads = load(guide, &grammar);

    if (grammar != NULL &&
        xg_matcher_accept(catch_up(guide, grammar), guide->token).code == STATUS_OK) {
        guide->grammar.length++;
        threads.end = matcher_push(matcher, *grammar).end;
    }

    Text spelling = guide->lexicon->spellings[guide->token];
    threads = matcher_read_text(matcher, threads, spelling);
    if (threads.first == threads.end || spelling.size == 0) {
        workspace_fail(&matcher->workspace, STATUS_INTERNAL, "it does not take token %u",
                       guide->token);
    }
    workspace_check(&matcher->workspace, id_list_push(&guide->tokens, guide->token));
    save(guide, threads);

    if (matcher->workspace.scratch.size > 2 * guide->live_size + LEAST_GARBAGE) {
        collect_garbage(guide);
    }
}

/* XGrammar lets invalid UTF-8 through, so its mask is cut to what any text allows. */
static void write_grammar_mask(FrameGuide *guide, const Thread *thread, uint32_t *mask)
{
    Matcher *matcher = &guide->matcher;
    size_t words = divide_up(guide->lexicon->vocab_size, 32);
    uint32_t *allowed = workspace_borrow(&matcher->workspace, words, sizeof *allowed);
    bool is_complete = false;

    guide->writer.mask = workspace_borrow(&matcher->workspace, words, sizeof *mask);
    mask_add_tokens(&guide->writer, matcher_push(matcher, *thread));
    workspace_check(&matcher->workspace,
                    xg_matcher_fill_mask(catch_up(guide, thread), allowed, &is_complete));

    for (size_t word = 0; word < words; word++) {
        mask[word] |= allowed[word] & guide->writer.mask[word];
    }
    guide->is_complete |= is_complete && thread->size == 0;
}

static void write_mask(void *context)
{
    FrameGuide *guide = context;
    const Thread *grammar = NULL;
    Threads threads = load(guide, &grammar);
    MatcherMark start = matcher_mark(&guide->matcher);

    guide->is_complete = matcher_find(&guide->matcher, threads, FRAME_END) != NULL;
    mask_add_tokens(&guide->writer, threads);
    if (grammar != NULL) {
        write_grammar_mask(guide, grammar, guide->writer.mask);
    }
    matcher_rewind(&guide->matcher, start);
}

/* Reads the next byte if only one can come. Otherwise it gives no threads. */
static Threads read_forced_byte(Matcher *matcher, Threads threads)
{
    MatcherMark mark = matcher_mark(matcher);
    size_t count = matcher_find(matcher, threads, FRAME_END) != NULL ? 2 : 0;
    uint8_t forced = 0;

    for (size_t step = 0; step <= UINT8_MAX && count < 2; step++) {
        uint8_t byte = (uint8_t)(step + '\t'); /* Whitespace is the likeliest alternative. */
        Threads next = matcher_read(matcher, threads, byte);

        count += next.first < next.end;
        forced = next.first < next.end ? byte : forced;
        matcher_rewind(matcher, mark);
    }
    return count == 1 ? matcher_read(matcher, threads, forced) : (Threads){0};
}

static void count_forced(void *context)
{
    FrameGuide *guide = context;
    Matcher *matcher = &guide->matcher;
    const Thread *grammar = NULL;
    Threads threads = load(guide, &grammar);
    MatcherMark start = matcher_mark(matcher);

    guide->forced_size = 0;
    if (grammar != NULL && threads.end == 0) {
        workspace_check(&matcher->workspace,
                        xg_matcher_measure_forced(catch_up(guide, grammar), &guide->forced_size));
    }
    while (grammar == NULL && threads.first < threads.end && guide->forced_size < MAX_FORCED) {
        threads = read_forced_byte(matcher, threads);
        guide->forced_size += threads.first < threads.end;
    }
    matcher_rewind(matcher, start);
}

/* Charges the request for what the guide holds between two calls. False if that is refused. */
static bool charge(FrameGuide *guide, size_t held_size)
{
    MemoryTracker *tracker = guide->constraint->tracker;
    size_t due = held_size - smaller(held_size, UNCHARGED_SIZE);

    if (tracker != NULL && due > guide->charged_size &&
        !tracker->take(tracker, due - guide->charged_size)) {
        return false;
    }
    if (tracker != NULL && due < guide->charged_size) {
        tracker->adjust(tracker, -(ptrdiff_t)(guide->charged_size - due));
    }
    guide->charged_size = due;
    return true;
}

/* Each call has the workspace's whole limit of work. */
static Status run(FrameGuide *guide, void (*work)(void *context))
{
    Matcher *matcher = &guide->matcher;

    matcher->workspace.steps = 0;
    Status status = workspace_try(&matcher->workspace, work, guide);
    cache_release(guide->writer.slice);
    guide->writer.slice = NULL;

    region_trim(&matcher->workspace.scratch);
    if (!charge(guide, matcher->workspace.scratch.size + matcher->threads.capacity +
                           matcher->answer.capacity)) {
        return out_of_memory("a constraint");
    }
    return status_within("the constraint", status.code == STATUS_OUT_OF_RANGE
                                               ? status_with_code(STATUS_INVALID_ARGUMENT, status)
                                               : status);
}

static Status accept_token(Guide *table, uint32_t token)
{
    FrameGuide *guide = (FrameGuide *)table;

    guide->token = token;
    return run(guide, read_token);
}

static Status undo(Guide *table, size_t count)
{
    FrameGuide *guide = (FrameGuide *)table;
    size_t length = guide->tokens.count -= count;

    return shorten_grammar(&guide->grammar, length - smaller(length, guide->grammar.start));
}

static Status measure_forced(Guide *table, size_t *size)
{
    FrameGuide *guide = (FrameGuide *)table;

    TRY(run(guide, count_forced));
    *size = guide->forced_size;
    return success();
}

static Status fill_mask(Guide *table, uint32_t *mask, bool *is_complete)
{
    FrameGuide *guide = (FrameGuide *)table;

    guide->writer.mask = memset(mask, 0, divide_up(guide->lexicon->vocab_size, 32) * sizeof *mask);
    TRY(run(guide, write_mask));
    *is_complete = guide->is_complete;
    return success();
}

static void destroy(Guide *table)
{
    FrameGuide *guide = (FrameGuide *)table;

    charge(guide, 0);
    xg_matcher_destroy(guide->grammar.matcher);
    matcher_free(&guide->matcher);
    region_free(&guide->old_scratch);
    id_list_free(&guide->tokens);
    free(guide);
}

static void start(void *context)
{
    FrameGuide *guide = context;
    const CacheEntry *grammar = guide->constraint->grammar;

    if (grammar != NULL) {
        workspace_check(&guide->matcher.workspace,
                        xg_matcher_create(grammar_compiled(grammar), &guide->grammar.matcher));
    }
    save(guide, matcher_start(&guide->matcher, guide->constraint->start));
}

Status guide_start_frame(const Constraint *table, Guide **started)
{
    const FrameConstraint *constraint = (const FrameConstraint *)table;
    FrameGuide *guide = malloc(sizeof *guide);
    if (guide == NULL) {
        return out_of_memory("a constraint");
    }

    *guide = (FrameGuide){{accept_token, undo, measure_forced, fill_mask, destroy},
                          constraint,
                          cache_value(constraint->lexicon)};
    guide->writer = (MaskWriter){&guide->matcher, constraint->cache, guide->lexicon};

    Status status = run(guide, start);
    if (failed(status)) {
        destroy(&guide->table);
        return status;
    }
    *started = &guide->table;
    return success();
}
