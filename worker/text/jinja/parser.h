/* What the two halves of the parser share. After a failure, the next lexeme is always the end. */
#pragma once

#include "worker/text/jinja/lexer.h"
#include "worker/text/jinja/syntax.h"

/* What `break` and `continue` would do where the parser stands. */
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
    unsigned special_names; /* Those seen so far in the innermost macro. */
} Parser;

LexemeKind peek(const Parser *parser);

/* Whether the next lexeme is one of these names or symbols, which have spaces between them. */
bool next_is(const Parser *parser, const char *spellings);

/* Takes it, if so, and gives its spelling; else NULL. */
const Value *accept_one(Parser *parser, const char *spellings);

void expect(Parser *parser, const char *spelling);
const Value *expect_name(Parser *parser);
void unexpected(Parser *parser, const char *wanted);

/* Whether a list that ends in `closer` has another member. Takes the comma or the closer. */
bool has_member(Parser *parser, const char *closer, bool is_first);

/* `value` and `child` may be NULL. */
Node *new_node(Parser *parser, NodeKind kind, const Value *value, Node *child);
Node *new_literal(Parser *parser, const Value *value);

/* Gives the parent. */
Node *add_child(Node *parent, Node *child);

/* The second stops before an `if`. */
Node *parse_expression(Parser *parser);
Node *parse_disjunction(Parser *parser);

/* One member, or with commas a tuple that needs no parentheses. */
Node *parse_bare_tuple(Parser *parser, Node *(*parse_member)(Parser *parser));

/* From just after the `|`. */
Node *parse_filter(Parser *parser, Node *subject);
