/*
 * Builds the syntax tree of a regular expression, in scratch memory. Anchors and word boundaries
 * are spelled as lookarounds: ^ is (?<![^]), and $ is (?![^]).
 */
#pragma once

#include "worker/constraints/regular/interner.h"
#include "worker/constraints/regular/text_rule.h"

typedef enum {
    NODE_EMPTY,
    NODE_CHARACTER,  /* One character of `set`. */
    NODE_SEQUENCE,   /* `first`, and then `second`. */
    NODE_EITHER,     /* `first` or `second`. */
    NODE_REPEAT,     /* `first`, as many times as `counts` says. */
    NODE_LOOKAHEAD,  /* `first` matches from here. */
    NODE_LOOKBEHIND, /* The previous character is one of `set`. */
} NodeKind;

/* Both ends are included, and `most` may be UNBOUNDED. */
typedef struct {
    uint32_t least;
    uint32_t most;
} Bounds;

/* A node is known by its index in the tree. A node's children have lower indices than it has. */
typedef uint32_t NodeId;

typedef struct {
    NodeKind kind;
    NodeId first;
    NodeId second;
    uint32_t set;
    Bounds counts;
    bool is_negated; /* Only a lookaround can be negated. */

    /* The length and the anchoring below hold for every match of the node. */
    Bounds lengths;
    bool starts_text;
    bool ends_text;

    bool is_optional; /* The node matches the empty text, whatever is around it. */
} Node;

typedef struct {
    Workspace *workspace;
    LIST(Node) nodes;
    Interner sets; /* Numbers the sets of characters, each of which is an inversion list. */
} Syntax;

static inline Node *syntax_node(const Syntax *syntax, NodeId id)
{
    return &syntax->nodes.items[id];
}

/* Each of these functions adds a node to the tree, and returns its id. */
NodeId syntax_empty(Syntax *syntax);
NodeId syntax_character(Syntax *syntax, Values set);
NodeId syntax_sequence(Syntax *syntax, NodeId first, NodeId second);
NodeId syntax_either(Syntax *syntax, NodeId first, NodeId second);
NodeId syntax_repeat(Syntax *syntax, NodeId body, Bounds counts);
NodeId syntax_lookahead(Syntax *syntax, NodeId body, bool is_negated);
NodeId syntax_lookbehind(Syntax *syntax, NodeId character, bool is_negated);
NodeId syntax_any_character(Syntax *syntax);
NodeId syntax_text_start(Syntax *syntax);
NodeId syntax_text_end(Syntax *syntax);

/* Gives `base` + `count` * `size`. A finite result that is too great becomes UNBOUNDED - 1. */
uint32_t add_lengths(uint32_t base, uint32_t count, uint32_t size);
