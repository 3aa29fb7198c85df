#include "worker/constraints/regular/pattern.h"

#include "worker/constraints/regular/determinize.h"
#include "worker/constraints/regular/draft.h"
#include "worker/constraints/regular/syntax/lift.h"
#include "worker/constraints/regular/syntax/parser.h"

typedef struct {
    Text pattern;
    MatchMode mode;
} Source;

static NodeId between_anchors(Syntax *syntax, NodeId node)
{
    NodeId rest = syntax_sequence(syntax, node, syntax_text_end(syntax));

    return syntax_sequence(syntax, syntax_text_start(syntax), rest);
}

static NodeId after_any_text(Syntax *syntax, NodeId node)
{
    if (syntax_node(syntax, node)->starts_text) {
        return node;
    }

    NodeId any_text = syntax_repeat(syntax, syntax_any_character(syntax), (Bounds){0, UNBOUNDED});
    return syntax_sequence(syntax, any_text, node);
}

/* The result matches at the start of exactly those texts that qualify. */
static NodeId parse_source(Syntax *syntax, const Source *source)
{
    bool is_negated = source->mode == MATCH_NOWHERE;
    NodeId node =
        parse_pattern(syntax, source->pattern, is_negated ? READING_WIDE : READING_NARROW);

    if (source->mode == MATCH_WHOLE) {
        return between_anchors(syntax, node);
    }
    node = after_any_text(syntax, node);
    return is_negated ? syntax_lookahead(syntax, node, true) : node;
}

static const void *build_rule(Workspace *workspace, const void *source)
{
    Syntax syntax = {workspace};
    NodeId root = parse_source(&syntax, source);
    Bounds lengths = lift_counts(&syntax, root);

    return text_rule_create(workspace, determinize(&syntax, root), lengths.least, lengths.most);
}

const TextRule *pattern_compile(Workspace *workspace, Text pattern, MatchMode mode)
{
    return build_in_scratch(workspace, build_rule, &(Source){pattern, mode});
}
