#include "worker/constraints/regular/syntax/syntax.h"

uint32_t add_lengths(uint32_t base, uint32_t count, uint32_t size)
{
    if (count == 0 || size == 0) {
        return base;
    }
    if (base == UNBOUNDED || count == UNBOUNDED || size == UNBOUNDED) {
        return UNBOUNDED;
    }
    return (uint32_t)smaller(base + (size_t)count * size, UNBOUNDED - 1);
}

static NodeId add_node(Syntax *syntax, Node node)
{
    LIST_PUSH(syntax->workspace, syntax->nodes, node);
    return (NodeId)syntax->nodes.count - 1;
}

NodeId syntax_empty(Syntax *syntax)
{
    return add_node(syntax, (Node){NODE_EMPTY, .is_optional = true});
}

NodeId syntax_character(Syntax *syntax, Values set)
{
    uint32_t number = intern(syntax->workspace, &syntax->sets, set);

    return add_node(syntax, (Node){NODE_CHARACTER, .set = number, .lengths = {1, 1}});
}

NodeId syntax_sequence(Syntax *syntax, NodeId first, NodeId second)
{
    const Node *one = syntax_node(syntax, first);
    const Node *other = syntax_node(syntax, second);
    Node node = {NODE_SEQUENCE, first, second};

    node.lengths.least = add_lengths(one->lengths.least, 1, other->lengths.least);
    node.lengths.most = add_lengths(one->lengths.most, 1, other->lengths.most);
    node.starts_text = one->starts_text || other->starts_text;
    node.ends_text = one->ends_text || other->ends_text;
    node.is_optional = one->is_optional && other->is_optional;
    return add_node(syntax, node);
}

NodeId syntax_either(Syntax *syntax, NodeId first, NodeId second)
{
    const Node *one = syntax_node(syntax, first);
    const Node *other = syntax_node(syntax, second);
    Node node = {NODE_EITHER, first, second};

    node.lengths.least = (uint32_t)smaller(one->lengths.least, other->lengths.least);
    node.lengths.most = (uint32_t)larger(one->lengths.most, other->lengths.most);
    node.starts_text = one->starts_text && other->starts_text;
    node.ends_text = one->ends_text && other->ends_text;
    node.is_optional = one->is_optional || other->is_optional;
    return add_node(syntax, node);
}

NodeId syntax_repeat(Syntax *syntax, NodeId body, Bounds counts)
{
    const Node *part = syntax_node(syntax, body);
    Node node = {NODE_REPEAT, body, .counts = {part->is_optional ? 0 : counts.least, counts.most}};

    node.lengths.least = add_lengths(0, counts.least, part->lengths.least);
    node.lengths.most = add_lengths(0, counts.most, part->lengths.most);
    node.is_optional = node.counts.least == 0;
    return add_node(syntax, node);
}

NodeId syntax_lookahead(Syntax *syntax, NodeId body, bool is_negated)
{
    return add_node(syntax, (Node){NODE_LOOKAHEAD, body, .is_negated = is_negated});
}

NodeId syntax_lookbehind(Syntax *syntax, NodeId character, bool is_negated)
{
    uint32_t set = syntax_node(syntax, character)->set;

    return add_node(syntax, (Node){NODE_LOOKBEHIND, .set = set, .is_negated = is_negated});
}

NodeId syntax_any_character(Syntax *syntax)
{
    return syntax_character(syntax, VALUES(0));
}

NodeId syntax_text_start(Syntax *syntax)
{
    NodeId id = syntax_lookbehind(syntax, syntax_any_character(syntax), true);

    syntax_node(syntax, id)->starts_text = true;
    return id;
}

NodeId syntax_text_end(Syntax *syntax)
{
    NodeId id = syntax_lookahead(syntax, syntax_any_character(syntax), true);

    syntax_node(syntax, id)->ends_text = true;
    return id;
}
