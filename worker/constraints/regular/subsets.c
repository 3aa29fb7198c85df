#include "worker/constraints/regular/subsets.h"

uint32_t subsets_add_condition(Subsets *subsets, uint32_t conditions, uint32_t subset,
                               bool is_negated)
{
    if (subset == ACCEPTS_NOTHING || subset == ACCEPTS_ALL) {
        return (subset == ACCEPTS_ALL) != is_negated ? conditions : BROKEN_CONDITIONS;
    }

    Values old = subsets->conditions.keys.items[conditions];
    uint32_t added = 2 * subset + is_negated;
    size_t index = 0;

    subsets->key.count = 0;
    for (; index < old.count && old.items[index] < added; index++) {
        LIST_PUSH(subsets->workspace, subsets->key, old.items[index]);
    }
    if (index == old.count || old.items[index] != added) {
        LIST_PUSH(subsets->workspace, subsets->key, added);
    }
    for (; index < old.count; index++) {
        LIST_PUSH(subsets->workspace, subsets->key, old.items[index]);
    }
    return intern(subsets->workspace, &subsets->conditions, values_of(&subsets->key));
}

static const Position *position_of(const Subsets *subsets, Thread thread)
{
    return &subsets->nfa.positions.items[thread.position];
}

static bool covers(const Subsets *subsets, Thread first, Thread second)
{
    return (first.conditions == second.conditions || first.conditions == NO_CONDITIONS) &&
           nfa_covers(&subsets->nfa, first.position, second.position);
}

/*
 * Notes a thread, unless an earlier one covers it. Leaving covered threads out is what keeps
 * patterns such as .{1,64}@.{1,255} from having a subset for every set of counts.
 */
static bool visit(Subsets *subsets, Thread thread)
{
    uint32_t shape = position_of(subsets, thread)->shape;

    while (subsets->last_visits.count <= shape) {
        LIST_PUSH(subsets->workspace, subsets->last_visits, 0);
    }

    uint32_t *last = &subsets->last_visits.items[shape];
    for (uint32_t number = *last; number > 0;) {
        Visit *earlier = &subsets->visits.items[number - 1];

        workspace_spend(subsets->workspace, 1);
        if (!earlier->is_covered && covers(subsets, earlier->thread, thread)) {
            return false;
        }
        earlier->is_covered = earlier->is_covered || covers(subsets, thread, earlier->thread);
        number = earlier->previous;
    }
    LIST_PUSH(subsets->workspace, subsets->visits, (Visit){thread, *last});
    *last = (uint32_t)subsets->visits.count;
    return true;
}

static void add_pending(Subsets *subsets, PositionId position, uint32_t conditions)
{
    if (position != NO_POSITION && conditions != BROKEN_CONDITIONS) {
        LIST_PUSH(subsets->workspace, subsets->pending, (Thread){position, conditions});
    }
}

/* Whether a thread can go no further without a character. */
static bool is_waiting(const Subsets *subsets, Thread thread)
{
    return thread.position == MATCHED ||
           syntax_node(subsets->nfa.syntax, position_of(subsets, thread)->node)->kind ==
               NODE_CHARACTER;
}

static void advance(Subsets *subsets, Thread thread, uint32_t context)
{
    const Position *position = position_of(subsets, thread);
    const Node *node = syntax_node(subsets->nfa.syntax, position->node);
    PositionId next[2] = {position->rest, NO_POSITION};

    if (node->kind == NODE_LOOKAHEAD) {
        thread.conditions =
            subsets_add_condition(subsets, thread.conditions,
                                  subsets->lookaheads[position->node][context], node->is_negated);
    } else if (node->kind != NODE_LOOKBEHIND) {
        nfa_branch(&subsets->nfa, thread.position, next);
    } else if (has_bit(subsets->contexts[context].items, node->set) == node->is_negated) {
        return;
    }
    add_pending(subsets, next[0], thread.conditions);
    add_pending(subsets, next[1], thread.conditions);
}

/* Makes a subset of the visited threads, and forgets the visits. */
static uint32_t collect_visits(Subsets *subsets)
{
    bool has_matched = false;

    subsets->key.count = 0;
    for (size_t index = 0; index < subsets->visits.count; index++) {
        Thread thread = subsets->visits.items[index].thread;

        subsets->last_visits.items[position_of(subsets, thread)->shape] = 0;
        has_matched |= thread.position == MATCHED && thread.conditions == NO_CONDITIONS;
        if (!subsets->visits.items[index].is_covered && is_waiting(subsets, thread)) {
            push_pair(subsets->workspace, &subsets->key, thread.position, thread.conditions);
        }
    }
    subsets->visits.count = 0;
    if (has_matched) {
        return ACCEPTS_ALL;
    }
    sort_pairs(subsets->workspace, &subsets->key);
    return intern(subsets->workspace, &subsets->threads, values_of(&subsets->key));
}

uint32_t subsets_close(Subsets *subsets, Values threads, uint32_t context)
{
    for (size_t index = 0; index < threads.count; index += 2) {
        add_pending(subsets, threads.items[index], threads.items[index + 1]);
    }
    while (subsets->pending.count > 0) {
        Thread thread = subsets->pending.items[--subsets->pending.count];

        workspace_spend(subsets->workspace, 3);
        if (visit(subsets, thread) && !is_waiting(subsets, thread)) {
            advance(subsets, thread, context);
        }
    }
    return collect_visits(subsets);
}

static uint32_t *start_lookahead(Subsets *subsets, NodeId body, size_t context_count)
{
    uint32_t *starts = workspace_borrow(subsets->workspace, context_count, sizeof *starts);
    PositionId position = nfa_enter(&subsets->nfa, body);

    for (uint32_t context = 0; context < context_count; context++) {
        starts[context] = subsets_close(subsets, VALUES(position, NO_CONDITIONS), context);
    }
    return starts;
}

void subsets_start(Subsets *subsets, const Syntax *syntax, const Values *contexts,
                   size_t context_count)
{
    Workspace *workspace = syntax->workspace;

    *subsets = (Subsets){workspace, nfa_start(syntax), .contexts = contexts};
    intern(workspace, &subsets->conditions, (Values){0});
    intern(workspace, &subsets->threads, (Values){0});
    intern(workspace, &subsets->threads, VALUES(MATCHED, NO_CONDITIONS));

    /* A lookahead inside another has the lower node, so its subsets are ready in time. */
    subsets->lookaheads = workspace_borrow(workspace, syntax->nodes.count, sizeof(uint32_t *));
    for (NodeId id = 0; id < syntax->nodes.count; id++) {
        if (syntax_node(syntax, id)->kind == NODE_LOOKAHEAD) {
            subsets->lookaheads[id] =
                start_lookahead(subsets, syntax_node(syntax, id)->first, context_count);
        }
    }
}
