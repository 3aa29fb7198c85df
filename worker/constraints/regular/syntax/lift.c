#include "worker/constraints/regular/syntax/lift.h"

enum {
    /* Beside other pieces, a count up to this is cheaper as states than as a length. */
    SMALL_COUNT = 16,
    WIDEST_BODY = 16, /* A wider body would make the table of lengths long. */
};

static const Bounds any_length = {0, UNBOUNDED};

/* Lists the pieces of a sequence in order, looking through the groups that are not repeated. */
static ValueList list_pieces(Syntax *syntax, NodeId root)
{
    ValueList pieces = {0};
    ValueList stack = {0};

    LIST_PUSH(syntax->workspace, stack, root);
    while (stack.count > 0) {
        NodeId id = stack.items[--stack.count];
        const Node *node = syntax_node(syntax, id);

        if (node->kind == NODE_SEQUENCE) {
            push_pair(syntax->workspace, &stack, node->second, node->first);
        } else {
            LIST_PUSH(syntax->workspace, pieces, id);
        }
    }
    return pieces;
}

static bool has_fixed_length(const Node *node)
{
    return node->lengths.least == node->lengths.most;
}

/*
 * Finds the only piece whose length varies, or NULL if several do. If none does, it gives the last
 * that has characters: making an earlier one vary could take exponentially many states.
 */
static Node *find_elastic_piece(Syntax *syntax, ValueList pieces)
{
    Node *found = NULL;

    for (size_t index = 0; index < pieces.count; index++) {
        Node *node = syntax_node(syntax, pieces.items[index]);

        if (found == NULL || has_fixed_length(found)) {
            found = node->lengths.most > 0 ? node : found;
        } else if (!has_fixed_length(node)) {
            return NULL;
        }
    }
    return found;
}

static bool is_worth_lifting(Syntax *syntax, const Node *whole, const Node *repeat)
{
    const Node *body = syntax_node(syntax, repeat->first);
    Bounds counts = repeat->counts;
    bool is_alone = whole->lengths.least == repeat->lengths.least && body->lengths.most == 1;

    return has_fixed_length(body) && body->lengths.most <= WIDEST_BODY &&
           (is_alone || (counts.most == UNBOUNDED ? counts.least : counts.most) > SMALL_COUNT);
}

/*
 * Lifts from a node that matches the whole text. If one repeat alone decides the node's length, a
 * bound on the length can replace that repeat's counts.
 */
static Bounds lift_repeat(Syntax *syntax, NodeId id)
{
    const Node *whole = syntax_node(syntax, id);
    Node *piece = find_elastic_piece(syntax, list_pieces(syntax, id));

    if (piece == NULL || piece->kind != NODE_REPEAT || !is_worth_lifting(syntax, whole, piece)) {
        return any_length;
    }
    piece->counts = any_length;
    return whole->lengths;
}

static Bounds overlap(Bounds first, Bounds second)
{
    return (Bounds){(uint32_t)larger(first.least, second.least),
                    (uint32_t)smaller(first.most, second.most)};
}

/*
 * Lifts from the lookaheads, such as (?=.{1,253}$), that come before any character of a node at the
 * start of the text, and so span the whole text.
 */
static Bounds lift_lookaheads(Syntax *syntax, NodeId id)
{
    ValueList pieces = list_pieces(syntax, id);
    Bounds lengths = any_length;

    for (size_t index = 0; index < pieces.count; index++) {
        const Node *node = syntax_node(syntax, pieces.items[index]);

        if (node->lengths.most > 0) {
            break;
        }
        if (node->kind == NODE_LOOKAHEAD && !node->is_negated &&
            syntax_node(syntax, node->first)->ends_text) {
            lengths = overlap(lengths, lift_repeat(syntax, node->first));
        }
    }
    return lengths;
}

/* Drops each greatest count that no text of `longest` characters could exceed. */
static void drop_idle_counts(Syntax *syntax, uint32_t longest)
{
    for (NodeId id = 0; id < syntax->nodes.count; id++) {
        Node *node = syntax_node(syntax, id);
        Bounds *counts = &node->counts;

        if (node->kind == NODE_REPEAT && counts->most > larger(counts->least, SMALL_COUNT) &&
            ((size_t)counts->most + 1) * syntax_node(syntax, node->first)->lengths.least >
                longest) {
            counts->most = UNBOUNDED;
        }
    }
}

Bounds lift_counts(Syntax *syntax, NodeId root)
{
    const Node *node = syntax_node(syntax, root);

    if (!node->starts_text) {
        return any_length;
    }

    Bounds lengths = overlap(lift_lookaheads(syntax, root),
                             node->ends_text ? lift_repeat(syntax, root) : any_length);
    if (lengths.most != UNBOUNDED) {
        drop_idle_counts(syntax, lengths.most);
    }
    return lengths;
}
