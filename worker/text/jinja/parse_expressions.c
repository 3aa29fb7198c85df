/* Parses expressions. The functions go from the tightest binding to the loosest. */
#include "common/characters.h"
#include "worker/text/jinja/parser.h"

static Node *parse_argument(Parser *parser)
{
    if (accept_one(parser, "*") != NULL) {
        return new_node(parser, NODE_SPREAD, NULL, parse_expression(parser));
    }
    if (accept_one(parser, "**") != NULL) {
        return new_node(parser, NODE_SPREAD_KEYWORDS, NULL, parse_expression(parser));
    }
    if (peek(parser) != LEXEME_NAME || parser->next[1].kind != LEXEME_SYMBOL ||
        !is_spelled(parser->next[1].value->text, "=")) {
        return parse_expression(parser);
    }

    const Value *keyword = expect_name(parser);
    expect(parser, "=");
    return new_node(parser, NODE_KEYWORD, keyword, parse_expression(parser));
}

/* Parses a call's arguments, from just after the opening parenthesis. */
static Node *parse_arguments(Parser *parser, Node *call)
{
    bool is_past_positions = false;

    for (bool is_first = true; has_member(parser, ")", is_first); is_first = false) {
        Node *argument = parse_argument(parser);

        if (argument->kind == NODE_KEYWORD || argument->kind == NODE_SPREAD ||
            argument->kind == NODE_SPREAD_KEYWORDS) {
            is_past_positions = true;
        } else if (is_past_positions) {
            fail(parser->jinja, "an argument without a name follows one with a name or a star");
        }
        add_child(call, argument);
    }
    return call;
}

static Node *parse_list(Parser *parser)
{
    Node *list = new_node(parser, NODE_LIST, NULL, NULL);

    while (has_member(parser, "]", list->first == NULL)) {
        add_child(list, parse_expression(parser));
    }
    return list;
}

static Node *parse_parentheses(Parser *parser)
{
    Node *node = next_is(parser, ")") ? new_node(parser, NODE_TUPLE, NULL, NULL)
                                      : parse_bare_tuple(parser, parse_expression);

    expect(parser, ")");
    return node;
}

static Node *parse_mapping(Parser *parser)
{
    Node *mapping = new_node(parser, NODE_MAPPING, NULL, NULL);

    while (has_member(parser, "}", mapping->first == NULL)) {
        add_child(mapping, parse_expression(parser));
        expect(parser, ":");
        add_child(mapping, parse_expression(parser));
    }
    return mapping;
}

/* Adjacent string literals are joined, as in Python. */
static Node *parse_literal(Parser *parser)
{
    const Value *value = parser->next++->value;

    while (value->kind == VALUE_STRING && peek(parser) == LEXEME_LITERAL &&
           parser->next->value->kind == VALUE_STRING) {
        value = extend_string(parser->jinja, value, parser->next++->value->text);
    }
    return new_literal(parser, value);
}

static Node *parse_name(Parser *parser)
{
    if (accept_one(parser, "true True") != NULL) {
        return new_literal(parser, make_boolean(true));
    }
    if (accept_one(parser, "false False") != NULL) {
        return new_literal(parser, make_boolean(false));
    }
    if (accept_one(parser, "none None") != NULL) {
        return new_literal(parser, NONE);
    }

    parser->special_names |= next_is(parser, "caller")    ? USES_CALLER
                             : next_is(parser, "varargs") ? USES_VARARGS
                             : next_is(parser, "kwargs")  ? USES_KWARGS
                                                          : 0;
    return new_node(parser, NODE_VARIABLE, expect_name(parser), NULL);
}

static Node *parse_primary(Parser *parser)
{
    if (peek(parser) == LEXEME_LITERAL) {
        return parse_literal(parser);
    }
    if (peek(parser) == LEXEME_NAME) {
        return parse_name(parser);
    }
    if (accept_one(parser, "(") != NULL) {
        return parse_parentheses(parser);
    }
    if (accept_one(parser, "[") != NULL) {
        return parse_list(parser);
    }
    if (accept_one(parser, "{") != NULL) {
        return parse_mapping(parser);
    }

    unexpected(parser, "a value");
    return &parser->spare;
}

static Node *parse_bound(Parser *parser)
{
    return next_is(parser, ": ]") ? new_literal(parser, NONE) : parse_expression(parser);
}

static Node *parse_subscript(Parser *parser, Node *subject)
{
    Node *node = add_child(new_node(parser, NODE_ITEM, NULL, subject), parse_bound(parser));

    if (accept_one(parser, ":") != NULL) {
        node->kind = NODE_SLICE;
        add_child(node, parse_bound(parser));
        accept_one(parser, ":");
        add_child(node, parse_bound(parser));
    }
    if (next_is(parser, ",")) {
        refuse(parser->jinja, "a subscript with a comma");
    }
    expect(parser, "]");
    return node;
}

/* `row.0` is `row[0]`. */
static Node *parse_attribute(Parser *parser, Node *subject)
{
    if (peek(parser) == LEXEME_LITERAL && parser->next->value->kind == VALUE_INTEGER) {
        return add_child(new_node(parser, NODE_ITEM, NULL, subject), parse_literal(parser));
    }
    return new_node(parser, NODE_ATTRIBUTE, expect_name(parser), subject);
}

static Node *parse_call(Parser *parser, Node *callee)
{
    return parse_arguments(parser, new_node(parser, NODE_CALL, NULL, callee));
}

static Node *parse_access(Parser *parser)
{
    Node *node = parse_primary(parser);

    for (const Value *symbol = NULL; (symbol = accept_one(parser, ". [ (")) != NULL;) {
        node = symbol->text.data[0] == '.'   ? parse_attribute(parser, node)
               : symbol->text.data[0] == '[' ? parse_subscript(parser, node)
                                             : parse_call(parser, node);
    }
    return node;
}

static Node *parse_signed(Parser *parser)
{
    const Value *sign = accept_one(parser, "- +");

    if (sign == NULL || !descend(parser->jinja)) {
        return parse_access(parser);
    }

    Node *operand = parse_signed(parser);
    ascend(parser->jinja);
    return new_node(parser, sign->text.data[0] == '-' ? NODE_MINUS : NODE_PLUS, NULL, operand);
}

/* A test's one argument needs no parentheses. */
static Node *parse_test(Parser *parser, Node *subject)
{
    bool is_negated = accept_one(parser, "not") != NULL;
    Node *test = new_node(parser, NODE_TEST, expect_name(parser), subject);

    if (accept_one(parser, "(") != NULL) {
        parse_arguments(parser, test);
    } else if (peek(parser) == LEXEME_LITERAL || next_is(parser, "[ {") ||
               (peek(parser) == LEXEME_NAME && !next_is(parser, "and or else"))) {
        add_child(test, parse_access(parser));
    }
    return is_negated ? new_node(parser, NODE_NOT, NULL, test) : test;
}

Node *parse_filter(Parser *parser, Node *subject)
{
    Node *filter = new_node(parser, NODE_FILTER, expect_name(parser), subject);

    return accept_one(parser, "(") != NULL ? parse_arguments(parser, filter) : filter;
}

static Node *parse_filtered(Parser *parser)
{
    Node *node = parse_signed(parser);

    for (const Value *symbol = NULL; (symbol = accept_one(parser, "| is (")) != NULL;) {
        node = symbol->text.data[0] == '|'   ? parse_filter(parser, node)
               : symbol->text.data[0] == '(' ? parse_call(parser, node)
                                             : parse_test(parser, node);
    }
    return node;
}

static Node *parse_chain(Parser *parser, NodeKind kind, const char *operators,
                         Node *(*parse_operand)(Parser *parser))
{
    Node *node = parse_operand(parser);

    for (const Value *symbol = NULL; (symbol = accept_one(parser, operators)) != NULL;) {
        node = new_node(parser, kind, NULL, node);
        if (kind == NODE_OPERATOR) {
            node->operation = operator_of(symbol->text);
        }
        add_child(node, parse_operand(parser));
    }
    return node;
}

/* Unlike Python, Jinja groups powers from the left, and after signs. */
static Node *parse_power(Parser *parser)
{
    return parse_chain(parser, NODE_OPERATOR, "**", parse_filtered);
}

static Node *parse_product(Parser *parser)
{
    return parse_chain(parser, NODE_OPERATOR, "* / // %", parse_power);
}

static Node *parse_concatenation(Parser *parser)
{
    return parse_chain(parser, NODE_OPERATOR, "~", parse_product);
}

static Node *parse_sum(Parser *parser)
{
    return parse_chain(parser, NODE_OPERATOR, "+ -", parse_concatenation);
}

static Node *parse_comparison(Parser *parser)
{
    static const char operators[] = "== != < <= > >= in not";
    Node *node = parse_sum(parser);

    if (next_is(parser, operators)) {
        node = new_node(parser, NODE_COMPARISON, NULL, node);
    }

    for (const Value *symbol = NULL; (symbol = accept_one(parser, operators)) != NULL;) {
        bool is_negated = is_spelled(symbol->text, "not");
        if (is_negated) {
            expect(parser, "in");
        }

        Node *link = new_node(parser, NODE_OPERATOR, NULL, parse_sum(parser));
        link->operation = is_negated ? OPERATOR_NOT_IN : operator_of(symbol->text);
        add_child(node, link);
    }
    return node;
}

static Node *parse_negation(Parser *parser)
{
    size_t count = 0;

    while (accept_one(parser, "not") != NULL) {
        count++;
    }

    Node *node = parse_comparison(parser);
    for (; count > 0; count--) {
        node = new_node(parser, NODE_NOT, NULL, node);
    }
    return node;
}

static Node *parse_conjunction(Parser *parser)
{
    return parse_chain(parser, NODE_AND, "and", parse_negation);
}

Node *parse_disjunction(Parser *parser)
{
    return parse_chain(parser, NODE_OR, "or", parse_conjunction);
}

Node *parse_expression(Parser *parser)
{
    if (!descend(parser->jinja)) {
        return &parser->spare;
    }

    Node *node = parse_disjunction(parser);
    while (accept_one(parser, "if") != NULL) {
        node = new_node(parser, NODE_CHOICE, NULL, node);
        add_child(node, parse_disjunction(parser));
        if (accept_one(parser, "else") != NULL) {
            add_child(node, parse_expression(parser));
        }
    }

    ascend(parser->jinja);
    return node;
}
