#include "worker/constraints/regular/nfa.h"

/* Among x{0,n} the greatest n covers the rest, and among x{n,} the least. Others cover nothing. */
static uint32_t find_shape(Nfa *nfa, NodeId node, Bounds counts, PositionId rest)
{
    bool is_ordered = counts.least == 0 || counts.most == UNBOUNDED;

    return intern(nfa->syntax->workspace, &nfa->shapes,
                  VALUES(node, is_ordered ? 0 : counts.least, nfa->positions.items[rest].shape));
}

static PositionId find_position(Nfa *nfa, NodeId node, Bounds counts, PositionId rest)
{
    Workspace *workspace = nfa->syntax->workspace;
    PositionId id = intern(workspace, &nfa->numbers, VALUES(node, counts.least, counts.most, rest));

    if (id == nfa->positions.count) {
        Position position = {node, counts, rest, find_shape(nfa, node, counts, rest)};

        LIST_PUSH(workspace, nfa->positions, position);
    }
    return id;
}

static PositionId before(Nfa *nfa, NodeId node, PositionId rest)
{
    Bounds counts = syntax_node(nfa->syntax, node)->counts;

    /*
     * Any text may follow a match, so a final x{30} equals x{30,}, whose positions cover each
     * other.
     */
    if (rest == MATCHED) {
        counts.most = UNBOUNDED;
    }
    return find_position(nfa, node, counts, rest);
}

Nfa nfa_start(const Syntax *syntax)
{
    Nfa nfa = {syntax};

    /* MATCHED has the empty key, and a shape of its own. */
    intern(syntax->workspace, &nfa.numbers, (Values){0});
    intern(syntax->workspace, &nfa.shapes, (Values){0});
    LIST_PUSH(syntax->workspace, nfa.positions, (Position){0});
    return nfa;
}

PositionId nfa_enter(Nfa *nfa, NodeId node)
{
    return before(nfa, node, MATCHED);
}

/* The position before a repeat's body, or NO_POSITION if its count is used up. */
static PositionId repeat_again(Nfa *nfa, Position position, NodeId body)
{
    Bounds left = position.counts;

    if (left.most == 0) {
        return NO_POSITION;
    }
    left.least -= left.least > 0;
    left.most -= left.most != UNBOUNDED;
    return before(nfa, body, find_position(nfa, position.node, left, position.rest));
}

static Position with_branches(Nfa *nfa, Position position)
{
    const Node *node = syntax_node(nfa->syntax, position.node);
    PositionId first = position.rest;
    PositionId second = NO_POSITION;

    if (node->kind == NODE_SEQUENCE) {
        first = before(nfa, node->first, before(nfa, node->second, position.rest));
    } else if (node->kind == NODE_EITHER) {
        first = before(nfa, node->first, position.rest);
        second = before(nfa, node->second, position.rest);
    } else if (node->kind == NODE_REPEAT) {
        first = position.counts.least == 0 ? position.rest : NO_POSITION;
        second = repeat_again(nfa, position, node->first);
    }
    position.has_branches = true;
    position.branches[0] = first;
    position.branches[1] = second;
    return position;
}

void nfa_branch(Nfa *nfa, PositionId id, PositionId branches[2])
{
    Position position = nfa->positions.items[id];

    if (!position.has_branches) {
        position = with_branches(nfa, position);
        nfa->positions.items[id] = position;
    }
    branches[0] = position.branches[0];
    branches[1] = position.branches[1];
}

bool nfa_covers(const Nfa *nfa, PositionId first, PositionId second)
{
    while (first != second) {
        const Position *one = &nfa->positions.items[first];
        const Position *other = &nfa->positions.items[second];

        workspace_spend(nfa->syntax->workspace, 1);
        if (one->counts.least > other->counts.least || one->counts.most < other->counts.most) {
            return false;
        }
        first = one->rest;
        second = other->rest;
    }
    return true;
}
