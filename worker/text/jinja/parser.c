#include "worker/text/jinja/parser.h"

#include "common/characters.h"

LexemeKind peek(const Parser *parser)
{
    return is_running(parser->jinja) ? parser->next->kind : LEXEME_END;
}

bool next_is(const Parser *parser, const char *spellings)
{
    return (peek(parser) == LEXEME_NAME || peek(parser) == LEXEME_SYMBOL) &&
           is_among(parser->next->value->text, spellings);
}

const Value *accept_one(Parser *parser, const char *spellings)
{
    return next_is(parser, spellings) ? parser->next++->value : NULL;
}

void unexpected(Parser *parser, const char *wanted)
{
    if (!is_running(parser->jinja)) {
        return;
    }

    parser->jinja->line = parser->next->line;
    if (peek(parser) == LEXEME_NAME || peek(parser) == LEXEME_SYMBOL) {
        fail(parser->jinja, "'%.*s' stands in place of %s", QUOTED(parser->next->value->text),
             wanted);
    } else {
        fail(parser->jinja, "%s is missing", wanted);
    }
}

void expect(Parser *parser, const char *spelling)
{
    if (accept_one(parser, spelling) == NULL) {
        unexpected(parser, spelling);
    }
}

const Value *expect_name(Parser *parser)
{
    static const Value no_name = {VALUE_STRING, .text = {"", 0}};

    if (peek(parser) != LEXEME_NAME) {
        unexpected(parser, "a name");
        return &no_name;
    }
    return parser->next++->value;
}

bool has_member(Parser *parser, const char *closer, bool is_first)
{
    if (!is_first && accept_one(parser, ",") == NULL) {
        expect(parser, closer);
        return false;
    }
    return accept_one(parser, closer) == NULL && is_running(parser->jinja);
}

Node *add_child(Node *parent, Node *child)
{
    *(parent->last != NULL ? &parent->last->next : &parent->first) = child;
    parent->last = child;
    return parent;
}

Node *new_node(Parser *parser, NodeKind kind, const Value *value, Node *child)
{
    Node *node = reserve(parser->jinja, sizeof *node);

    if (node == NULL) {
        return &parser->spare;
    }

    node->kind = kind;
    node->line = parser->jinja->line = parser->next->line;
    node->value = value;
    node->first = node->last = child;
    return node;
}

Node *new_literal(Parser *parser, const Value *value)
{
    return new_node(parser, NODE_LITERAL, value, NULL);
}

Node *parse_bare_tuple(Parser *parser, Node *(*parse_member)(Parser *parser))
{
    Node *first = parse_member(parser);

    if (!next_is(parser, ",")) {
        return first;
    }

    Node *tuple = new_node(parser, NODE_TUPLE, NULL, first);
    while (accept_one(parser, ",") != NULL && peek(parser) != LEXEME_CLOSE &&
           !next_is(parser, ")")) {
        add_child(tuple, parse_member(parser));
    }
    return tuple;
}
