/*
 * What parse_expressions.c and parse_statements.c share. After a failure, the next lexeme is always
 * LEXEME_END.
 */
#pragma once

#include "worker/text/jinja/lexer.h"
#include "worker/text/jinja/syntax.h"

/* Where the parser is, which decides whether `break` and `continue` are allowed. */
typedef enum {
    PLACE_OUTSIDE_LOOPS,
    PLACE_IN_LOOP,
    PLACE_CAPTURED_IN_LOOP,
} Place;

typedef struct {
    Jinja *jinja;
    const Lexeme *next;
    Node spare; /* Stands in for every node after a failure. */
    Place place;
    unsigned special_names; /* The USES_ flags of the names seen so far in the innermost macro. */
} Parser;

LexemeKind peek(const Parser *parser);

/* Whether the next lexeme is one of `spellings`, a list of names or symbols separated by spaces. */
bool next_is(const Parser *parser, const char *spellings);

/* Takes the next lexeme if it is one of `spellings`, and returns its spelling, or else NULL. */
const Value *accept_one(Parser *parser, const char *spellings);

void expect(Parser *parser, const char *spelling);
const Value *expect_name(Parser *parser);
void unexpected(Parser *parser, const char *wanted);

/* Whether a list that ends in `closer` has another member. Takes the comma or the closer. */
bool has_member(Parser *parser, const char *closer, bool is_first);

/* `value` and `child` may be NULL. */
Node *new_node(Parser *parser, NodeKind kind, const Value *value, Node *child);
Node *new_literal(Parser *parser, const Value *value);

/* Appends a child, and returns the parent. */
Node *add_child(Node *parent, Node *child);

/* parse_disjunction stops before an `if`, where parse_expression reads on. */
Node *parse_expression(Parser *parser);
Node *parse_disjunction(Parser *parser);

/* Parses one member, or a tuple of them with commas and no parentheses. */
Node *parse_bare_tuple(Parser *parser, Node *(*parse_member)(Parser *parser));

/* Parses a filter, from just after the `|`. */
Node *parse_filter(Parser *parser, Node *subject);
