/* Parses text and tags. Several tags reuse the nodes of others: a macro becomes a `set`. */
#include "common/characters.h"
#include "worker/text/jinja/parser.h"

static Node *parse_block(Parser *parser, const char *enders);

static void close_tag(Parser *parser)
{
    if (peek(parser) == LEXEME_CLOSE) {
        parser->next++;
    } else {
        unexpected(parser, "the end of the tag");
    }
}

/* Parses from the end of one tag to just before the name of a tag that is one of `enders`. */
static Node *parse_body(Parser *parser, const char *enders, Place place)
{
    Place outer = parser->place;

    accept_one(parser, ":");
    close_tag(parser);

    parser->place = place;
    Node *block = parse_block(parser, enders);
    parser->place = outer;
    return block;
}

static Node *parse_last_body(Parser *parser, const char *ender, Place place)
{
    Node *block = parse_body(parser, ender, place);

    expect(parser, ender);
    return block;
}

static Node *new_scope(Parser *parser, Node *parameters, Node *child)
{
    Node *scope = new_node(parser, NODE_SCOPE, NULL, child);

    scope->parameters = parameters;
    return scope;
}

static const Value *expect_variable(Parser *parser)
{
    if (next_is(parser, "true True false False none None")) {
        unexpected(parser, "a variable");
    }
    return expect_name(parser);
}

static Node *parse_target(Parser *parser)
{
    if (accept_one(parser, "(") == NULL || !descend(parser->jinja)) {
        return new_node(parser, NODE_VARIABLE, expect_variable(parser), NULL);
    }

    Node *target = parse_bare_tuple(parser, parse_target);
    expect(parser, ")");
    ascend(parser->jinja);
    return target;
}

static Node *parse_target_or_attribute(Parser *parser)
{
    Node *target = parse_target(parser);

    if (target->kind == NODE_VARIABLE && accept_one(parser, ".") != NULL) {
        return new_node(parser, NODE_ATTRIBUTE, expect_name(parser), target);
    }
    return target;
}

static Node *parse_if(Parser *parser)
{
    Node *node = new_node(parser, NODE_IF, NULL, NULL);

    do {
        add_child(node, parse_bare_tuple(parser, parse_disjunction));
        add_child(node, parse_body(parser, "elif else endif", parser->place));
    } while (accept_one(parser, "elif") != NULL);

    if (accept_one(parser, "else") != NULL) {
        add_child(node, new_literal(parser, make_boolean(true)));
        add_child(node, parse_body(parser, "endif", parser->place));
    }
    expect(parser, "endif");
    return node;
}

static Node *parse_for(Parser *parser)
{
    Node *node = new_node(parser, NODE_FOR, NULL, NULL);
    Node *target = parse_bare_tuple(parser, parse_target);

    expect(parser, "in");
    add_child(node, parse_bare_tuple(parser, parse_disjunction));
    Node *condition = accept_one(parser, "if") != NULL ? parse_expression(parser) : NULL;
    bool is_recursive = accept_one(parser, "recursive") != NULL;

    node->is_recursive = is_recursive;
    add_child(node, new_scope(parser, target, parse_body(parser, "else endfor", PLACE_IN_LOOP)));

    Place after = is_recursive ? PLACE_OUTSIDE_LOOPS : parser->place;
    Node *otherwise = accept_one(parser, "else") != NULL ? parse_body(parser, "endfor", after)
                                                         : new_node(parser, NODE_BLOCK, NULL, NULL);
    add_child(node, new_scope(parser, NULL, otherwise));
    expect(parser, "endfor");
    return condition != NULL ? add_child(node, new_scope(parser, target, condition)) : node;
}

/* Parses the filters and the block of {% set x | f | g %} or {% filter f | g %}. */
static Node *parse_capture(Parser *parser, bool starts_with_filter, const char *ender)
{
    Node *capture = new_node(parser, NODE_CAPTURE, NULL, NULL);
    Node *value = starts_with_filter ? parse_filter(parser, capture) : capture;

    while (accept_one(parser, "|") != NULL) {
        value = parse_filter(parser, value);
    }

    Place place = parser->place == PLACE_IN_LOOP ? PLACE_CAPTURED_IN_LOOP : parser->place;
    add_child(capture, parse_last_body(parser, ender, place));
    return new_scope(parser, NULL, value);
}

static Node *parse_set(Parser *parser)
{
    Node *node = new_node(parser, NODE_SET, NULL, NULL);
    Node *target = parse_bare_tuple(parser, parse_target_or_attribute);

    add_child(node, accept_one(parser, "=") != NULL ? parse_bare_tuple(parser, parse_expression)
                                                    : parse_capture(parser, false, "endset"));
    return add_child(node, target);
}

static Node *parse_filter_block(Parser *parser)
{
    return new_node(parser, NODE_PRINT, NULL, parse_capture(parser, true, "endfilter"));
}

static Node *new_with(Parser *parser, Node *targets, Node *values, Node *block)
{
    return add_child(new_node(parser, NODE_WITH, NULL, values), new_scope(parser, targets, block));
}

static Node *parse_with(Parser *parser)
{
    Node *targets = new_node(parser, NODE_TUPLE, NULL, NULL);
    Node *values = new_node(parser, NODE_TUPLE, NULL, NULL);

    while (peek(parser) != LEXEME_CLOSE && is_running(parser->jinja)) {
        if (targets->first != NULL) {
            expect(parser, ",");
        }
        add_child(targets, parse_bare_tuple(parser, parse_target));
        expect(parser, "=");
        add_child(values, parse_expression(parser));
    }
    return new_with(parser, targets, values, parse_last_body(parser, "endwith", parser->place));
}

/* {% generation %} marks the assistant's words for training. Here it only opens a scope. */
static Node *parse_generation(Parser *parser)
{
    Node *nothing = new_node(parser, NODE_TUPLE, NULL, NULL);

    return new_with(parser, NULL, nothing,
                    parse_last_body(parser, "endgeneration", PLACE_OUTSIDE_LOOPS));
}

/* Parses a macro's parameters, from just after the opening parenthesis. */
static void parse_parameters(Parser *parser, Node *parameters)
{
    bool needs_default = false;

    while (accept_one(parser, ")") == NULL && is_running(parser->jinja)) {
        if (parameters->first != NULL) {
            expect(parser, ",");
        }

        Node *parameter = new_node(parser, NODE_KEYWORD, expect_variable(parser), NULL);
        if (accept_one(parser, "=") != NULL) {
            add_child(parameter, parse_expression(parser));
            needs_default = true;
        } else if (needs_default) {
            fail(parser->jinja, "a parameter without a default follows one with a default");
        }
        add_child(parameters, parameter);
    }
}

static Node *parse_macro_body(Parser *parser, const Value *name, Node *parameters,
                              const char *ender)
{
    Node *macro = new_node(parser, NODE_MACRO, name, NULL);
    unsigned outer_names = parser->special_names;

    parser->special_names = 0;
    Node *body = parse_last_body(parser, ender, PLACE_OUTSIDE_LOOPS);
    macro->special_names = parser->special_names;
    parser->special_names |= outer_names;
    return add_child(macro, new_scope(parser, parameters, body));
}

static Node *parse_macro(Parser *parser)
{
    const Value *name = expect_variable(parser);
    Node *parameters = new_node(parser, NODE_LIST, NULL, NULL);

    expect(parser, "(");
    parse_parameters(parser, parameters);

    Node *macro = parse_macro_body(parser, name, parameters, "endmacro");
    return add_child(new_node(parser, NODE_SET, NULL, macro),
                     new_node(parser, NODE_VARIABLE, name, NULL));
}

/* The block becomes a macro, which the call gets as `caller`. */
static Node *parse_call_block(Parser *parser)
{
    static const Value name = {VALUE_STRING, .text = {"caller", 6}};
    Node *parameters = new_node(parser, NODE_LIST, NULL, NULL);

    if (accept_one(parser, "(") != NULL) {
        parse_parameters(parser, parameters);
    }

    Node *call = parse_expression(parser);
    if (call->kind != NODE_CALL) {
        fail(parser->jinja, "the tag 'call' needs a call");
    }

    Node *macro = parse_macro_body(parser, &name, parameters, "endcall");
    add_child(call, new_node(parser, NODE_KEYWORD, &name, macro));
    return new_node(parser, NODE_PRINT, NULL, call);
}

static Node *parse_jump(Parser *parser, NodeKind kind)
{
    const char *name = kind == NODE_BREAK ? "break" : "continue";

    if (parser->place == PLACE_OUTSIDE_LOOPS) {
        fail(parser->jinja, "'%s' is outside a loop", name);
    } else if (parser->place == PLACE_CAPTURED_IN_LOOP) {
        refuse(parser->jinja, "'%s' out of a 'set' or 'filter' block", name);
    }
    return new_node(parser, kind, NULL, NULL);
}

static Node *parse_break(Parser *parser)
{
    return parse_jump(parser, NODE_BREAK);
}

static Node *parse_continue(Parser *parser)
{
    return parse_jump(parser, NODE_CONTINUE);
}

static Node *parse_tag(Parser *parser)
{
    static const struct {
        const char *name;
        Node *(*parse)(Parser *parser);
    } tags[] = {
        {"if", parse_if},           {"for", parse_for},
        {"set", parse_set},         {"macro", parse_macro},
        {"call", parse_call_block}, {"filter", parse_filter_block},
        {"with", parse_with},       {"generation", parse_generation},
        {"break", parse_break},     {"continue", parse_continue},
    };

    parser->jinja->line = parser->next->line;
    Text name = expect_name(parser)->text;

    for (size_t index = 0; index < COUNT_OF(tags); index++) {
        if (is_spelled(name, tags[index].name)) {
            return tags[index].parse(parser);
        }
    }

    if (is_among(name, "autoescape block extends from import include print")) {
        refuse(parser->jinja, "the tag '%.*s'", QUOTED(name));
    } else {
        fail(parser->jinja, "the tag '%.*s' is unknown, or out of place", QUOTED(name));
    }
    return &parser->spare;
}

/* Returns false at a tag that is one of `enders`, and at the template's end. */
static bool parse_statement(Parser *parser, const char *enders, Node *block)
{
    if (peek(parser) == LEXEME_END) {
        return false;
    }

    const Lexeme *first = parser->next++;
    if (first->kind == LEXEME_TEXT) {
        add_child(block, new_node(parser, NODE_PRINT, NULL, new_literal(parser, first->value)));
        return true;
    }
    if (first->kind == LEXEME_TAG && next_is(parser, enders)) {
        return false;
    }

    add_child(block,
              first->kind == LEXEME_TAG
                  ? parse_tag(parser)
                  : new_node(parser, NODE_PRINT, NULL, parse_bare_tuple(parser, parse_expression)));
    close_tag(parser);
    return true;
}

static Node *parse_block(Parser *parser, const char *enders)
{
    Node *block = new_node(parser, NODE_BLOCK, NULL, NULL);

    if (descend(parser->jinja)) {
        while (parse_statement(parser, enders, block)) {
        }
        ascend(parser->jinja);
    }
    return block;
}

Node *parse_template(Jinja *jinja, Text source)
{
    Buffer lexemes = {0};

    lex(jinja, source, &lexemes);
    Parser parser = {jinja, (const Lexeme *)lexemes.data};

    jinja->max_depth = MAX_SYNTAX_DEPTH;
    Node *root = new_scope(&parser, NULL, parse_block(&parser, ""));
    jinja->max_depth = MAX_RENDERING_DEPTH;

    buffer_free(&lexemes);
    return is_running(jinja) ? root : NULL;
}
