/*
 * Each subset (see subsets.h) becomes the state with the same number. States are written in order,
 * so the subsets that a thread's conditions name have their edges by the time that these are
 * needed.
 */
#include "worker/constraints/regular/determinize.h"

#include "worker/constraints/regular/draft.h"
#include "worker/constraints/regular/subsets.h"

#define START_CONTEXT 0

/* A thread that waits for a character of `set`. A thread that has matched takes any character. */
typedef struct {
    uint32_t set;
    Thread next;
    bool has_matched;
} Reader;

typedef struct {
    Workspace *workspace;
    AlphabetBuilder alphabet;
    Interner contexts;
    uint32_t *context_after; /* For each symbol, this is the context after reading it. */
    Subsets subsets;
    Draft draft;

    /* A kernel is the threads that have read a character, as pairs, and then the context. */
    Interner kernels;
    ValueList subset_of_kernel;

    /* These lists are reused from state to state. */
    LIST(Reader) readers;
    ValueList kernel;
} Determinizer;

static void find_contexts(Determinizer *work, const Syntax *syntax)
{
    const Values *labels = work->alphabet.labels.keys.items;
    size_t symbol_count = work->alphabet.labels.keys.count;
    size_t size = labels[0].count;
    uint32_t *asked = workspace_borrow(work->workspace, size, sizeof *asked);
    uint32_t *context = workspace_borrow(work->workspace, size, sizeof *context);

    for (NodeId id = 0; id < syntax->nodes.count; id++) {
        const Node *node = syntax_node(syntax, id);

        if (node->kind == NODE_LOOKBEHIND && !has_bit(asked, node->set)) {
            flip_bit(asked, node->set);
        }
    }

    /* At the start of the text, the previous character is in no set. */
    intern(work->workspace, &work->contexts, (Values){context, size});
    work->context_after = workspace_borrow(work->workspace, symbol_count, sizeof(uint32_t));
    for (size_t symbol = 0; symbol < symbol_count; symbol++) {
        for (size_t index = 0; index < size; index++) {
            context[index] = labels[symbol].items[index] & asked[index];
        }
        work->context_after[symbol] =
            intern(work->workspace, &work->contexts, (Values){context, size});
    }
}

static void list_readers(Determinizer *work, Values threads)
{
    const Nfa *nfa = &work->subsets.nfa;

    work->readers.count = 0;
    for (size_t index = 0; index < threads.count; index += 2) {
        const Position *position = &nfa->positions.items[threads.items[index]];
        Reader reader = {syntax_node(nfa->syntax, position->node)->set,
                         {position->rest, threads.items[index + 1]},
                         threads.items[index] == MATCHED};

        LIST_PUSH(work->workspace, work->readers, reader);
    }
}

static bool hold_at_end(const Determinizer *work, uint32_t conditions)
{
    Values list = work->subsets.conditions.keys.items[conditions];

    for (size_t index = 0; index < list.count; index++) {
        bool accepts = work->draft.states.items[list.items[index] / 2].distance == 0;

        if (accepts == list.items[index] % 2) {
            return false;
        }
    }
    return true;
}

static bool accepts_at_end(const Determinizer *work)
{
    for (size_t index = 0; index < work->readers.count; index++) {
        const Reader *reader = &work->readers.items[index];

        if (reader->has_matched && hold_at_end(work, reader->next.conditions)) {
            return true;
        }
    }
    return false;
}

static uint32_t conditions_after(Determinizer *work, uint32_t conditions, uint32_t symbol)
{
    Values list = work->subsets.conditions.keys.items[conditions];
    uint32_t after = NO_CONDITIONS;

    workspace_spend(work->workspace, 1 + list.count);
    for (size_t index = 0; index < list.count && after != BROKEN_CONDITIONS; index++) {
        State state = work->draft.states.items[list.items[index] / 2];
        uint32_t target = follow_edges(work->draft.edges.items, state, symbol);

        after = subsets_add_condition(&work->subsets, after,
                                      target != NO_STATE ? target : ACCEPTS_NOTHING,
                                      list.items[index] % 2);
    }
    return after;
}

static void fill_kernel(Determinizer *work, uint32_t symbol)
{
    const uint32_t *sets = work->alphabet.labels.keys.items[symbol].items;

    work->kernel.count = 0;
    for (size_t index = 0; index < work->readers.count; index++) {
        const Reader *reader = &work->readers.items[index];

        if (reader->has_matched || has_bit(sets, reader->set)) {
            uint32_t conditions = conditions_after(work, reader->next.conditions, symbol);

            if (conditions != BROKEN_CONDITIONS) {
                push_pair(work->workspace, &work->kernel, reader->next.position, conditions);
            }
        }
    }
}

/* Many symbols and states have the same kernel, so each kernel's closure is computed only once. */
static uint32_t find_target(Determinizer *work, uint32_t symbol)
{
    uint32_t context = work->context_after[symbol];

    fill_kernel(work, symbol);
    if (work->kernel.count == 0) {
        return NO_STATE;
    }
    LIST_PUSH(work->workspace, work->kernel, context);

    uint32_t number = intern(work->workspace, &work->kernels, values_of(&work->kernel));
    if (number == work->subset_of_kernel.count) {
        Values threads = {work->kernel.items, work->kernel.count - 1};
        uint32_t subset = subsets_close(&work->subsets, threads, context);

        LIST_PUSH(work->workspace, work->subset_of_kernel, subset);
    }
    return work->subset_of_kernel.items[number];
}

static void add_state(Determinizer *work, Values threads)
{
    size_t symbol_count = work->alphabet.labels.keys.count;

    list_readers(work, threads);
    workspace_spend(work->workspace, symbol_count * (4 + work->readers.count) / 8);
    draft_add_state(work->workspace, &work->draft, accepts_at_end(work));
    for (uint32_t symbol = 0; symbol < symbol_count; symbol++) {
        draft_add_edge(work->workspace, &work->draft,
                       (Edge){symbol, symbol, find_target(work, symbol)});
    }
}

const Automaton *determinize(const Syntax *syntax, NodeId root)
{
    Workspace *workspace = syntax->workspace;
    Determinizer work = {
        workspace, alphabet_of_sets(workspace, syntax->sets.keys.items, syntax->sets.keys.count)};
    Subsets *subsets = &work.subsets;

    find_contexts(&work, syntax);
    subsets_start(subsets, syntax, work.contexts.keys.items, work.contexts.keys.count);

    PositionId position = nfa_enter(&subsets->nfa, root);
    uint32_t start = subsets_close(subsets, VALUES(position, NO_CONDITIONS), START_CONTEXT);

    for (size_t state = 0; state < subsets->threads.keys.count; state++) {
        add_state(&work, subsets->threads.keys.items[state]);
        check_state_count(workspace, subsets->threads.keys.count);
    }
    return draft_finish(workspace, &work.draft, alphabet_built(&work.alphabet), start);
}
