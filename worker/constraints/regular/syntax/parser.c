#include "worker/constraints/regular/syntax/parser.h"

#include "common/utf8.h"

enum {
    MAX_SOURCE_SIZE = 16384,
    MAX_GROUP_DEPTH = 32,
};

typedef struct {
    Scanner scanner;
    Syntax *syntax;
    CharacterReader characters;
    ValueList pieces; /* A stack of the nodes of all sequences that are still open. */
    size_t depth;
} Parser;

/* Inside a negative lookaround, narrow and wide readings swap, since its matches are ruled out. */
static Reading opposite(Reading reading)
{
    return reading == READING_WIDE ? READING_NARROW : READING_WIDE;
}

static NodeId parse_character(Parser *parser, Scanner *scanner, Reading reading)
{
    return syntax_character(parser->syntax,
                            read_character_set(&parser->characters, scanner, reading));
}

static NodeId word_character(Parser *parser, Reading reading)
{
    return parse_character(parser, &(Scanner){parser->scanner.workspace, text_of("\\w")}, reading);
}

/* \b is (?<=\w)(?!\w)|(?<!\w)(?=\w), and \B is the same with both lookaheads negated. */
static NodeId word_boundary(Parser *parser, bool is_negated, Reading reading)
{
    Syntax *syntax = parser->syntax;
    NodeId words[] = {word_character(parser, reading), word_character(parser, opposite(reading))};
    NodeId cases[2];

    for (size_t index = 0; index < 2; index++) {
        bool is_after_other = index == 1;
        bool is_before_other = is_after_other == is_negated;
        NodeId behind = syntax_lookbehind(syntax, words[is_after_other], is_after_other);
        NodeId ahead = syntax_lookahead(syntax, words[is_before_other], is_before_other);

        cases[index] = syntax_sequence(syntax, behind, ahead);
    }
    return syntax_either(syntax, cases[0], cases[1]);
}

/* Python's $ also matches before a newline that ends the text. */
static NodeId dollar(Syntax *syntax, Reading reading)
{
    if (reading == READING_NARROW) {
        return syntax_text_end(syntax);
    }

    NodeId newline = syntax_character(syntax, VALUES('\n', '\n' + 1));
    NodeId optional = syntax_repeat(syntax, newline, (Bounds){0, 1});
    return syntax_lookahead(syntax, syntax_sequence(syntax, optional, syntax_text_end(syntax)),
                            false);
}

/* Parses an anchor or a word boundary. Returns false if neither is next. */
static bool parse_anchor(Parser *parser, Reading reading, NodeId *node)
{
    Scanner *scanner = &parser->scanner;

    if (take(scanner, "^") || take(scanner, "\\A")) {
        *node = syntax_text_start(parser->syntax);
    } else if (take(scanner, "$")) {
        *node = dollar(parser->syntax, reading);
    } else if (take(scanner, "\\Z") || take(scanner, "\\z")) {
        *node = syntax_text_end(parser->syntax);
    } else if (take(scanner, "\\b")) {
        *node = word_boundary(parser, false, reading);
    } else if (take(scanner, "\\B")) {
        *node = word_boundary(parser, true, reading);
    } else {
        return false;
    }
    return true;
}

/* Takes {n}, {n,} or {n,m}. Any other brace stands for itself, and is left. */
static bool take_braces(Scanner *scanner, Bounds *counts)
{
    Scanner ahead = *scanner;

    if (!take(&ahead, "{")) {
        return false;
    }

    bool has_least = take_number(&ahead, 10, SIZE_MAX, &counts->least) > 0;
    bool has_comma = take(&ahead, ",");
    if (take_number(&ahead, 10, SIZE_MAX, &counts->most) == 0) {
        counts->most = has_comma ? UNBOUNDED : counts->least;
    }
    if (!take(&ahead, "}") || (!has_least && !has_comma)) {
        return false;
    }
    if (!has_least) {
        refuse(scanner, "has a count such as {,5}, which only Python reads as one; write {0,5}");
    }
    if (counts->least > counts->most) {
        refuse(scanner, "has a count that runs backwards");
    }
    *scanner = ahead;
    return true;
}

static bool take_counts(Scanner *scanner, Bounds *counts)
{
    if (is_at_one_of(scanner, "*+?")) {
        char sign = take_byte(scanner);

        *counts = (Bounds){sign == '+', sign == '?' ? 1 : UNBOUNDED};
    } else if (!take_braces(scanner, counts)) {
        return false;
    }
    take(scanner, "?"); /* Laziness changes which match is found, and not whether there is one. */
    return true;
}

static bool is_at_backreference(Scanner scanner)
{
    return is_at(&scanner, "(?P=") ||
           (take(&scanner, "\\") && is_at_one_of(&scanner, "123456789k"));
}

/* Skips what follows a group's parenthesis to mark it as named or as not capturing. */
static void skip_group_prefix(Scanner *scanner)
{
    if (take(scanner, "?<") || take(scanner, "?P<")) {
        const char *end = memchr(scanner->rest.data, '>', scanner->rest.size);

        if (end == NULL) {
            refuse(scanner, "lacks the '>' after a group's name");
        }
        scanner->rest = text_after(scanner->rest, (size_t)(end + 1 - scanner->rest.data));
    } else if (is_at(scanner, "?>")) {
        refuse(scanner, "has an atomic group");
    } else if (!take(scanner, "?:") && is_at(scanner, "?")) {
        refuse(scanner, "has a group with flags");
    }
}

/* NOLINTBEGIN(misc-no-recursion): groups nest, up to MAX_GROUP_DEPTH. */
static NodeId parse_alternatives(Parser *parser, Reading reading);

static NodeId parse_group_body(Parser *parser, Reading reading)
{
    if (++parser->depth > MAX_GROUP_DEPTH) {
        workspace_fail(parser->scanner.workspace, STATUS_UNIMPLEMENTED,
                       "has groups that nest over %d deep", MAX_GROUP_DEPTH);
    }

    NodeId body = parse_alternatives(parser, reading);
    if (!take(&parser->scanner, ")")) {
        refuse(&parser->scanner, "lacks a ')'");
    }
    parser->depth--;
    return body;
}

/* Parses a group, whose opening parenthesis has been taken. */
static NodeId parse_group(Parser *parser, Reading reading)
{
    Scanner *scanner = &parser->scanner;
    bool is_negated = is_at(scanner, "?!") || is_at(scanner, "?<!");

    reading = is_negated ? opposite(reading) : reading;
    if (take(scanner, "?=") || take(scanner, "?!")) {
        return syntax_lookahead(parser->syntax, parse_group_body(parser, reading), is_negated);
    }
    if (take(scanner, "?<=") || take(scanner, "?<!")) {
        NodeId body = parse_group_body(parser, reading);

        if (syntax_node(parser->syntax, body)->kind != NODE_CHARACTER) {
            refuse(scanner, "has a lookbehind that is not one character or class");
        }
        return syntax_lookbehind(parser->syntax, body, is_negated);
    }
    skip_group_prefix(scanner);
    return parse_group_body(parser, reading);
}

static NodeId parse_piece(Parser *parser, Reading reading)
{
    Scanner *scanner = &parser->scanner;
    Bounds counts = {0};
    NodeId node = 0;

    if (take_counts(scanner, &counts)) {
        refuse(scanner, "has a repeat with nothing before it");
    }
    if (is_at_backreference(*scanner)) {
        refuse(scanner, "has a backreference");
    }
    if (parse_anchor(parser, reading, &node)) {
        return node;
    }

    node = take(scanner, "(") ? parse_group(parser, reading)
                              : parse_character(parser, scanner, reading);
    return take_counts(scanner, &counts) ? syntax_repeat(parser->syntax, node, counts) : node;
}

/* A sequence leans to the right, so that what is left of it is always a single node. */
static NodeId parse_sequence(Parser *parser, Reading reading)
{
    ValueList *pieces = &parser->pieces;
    size_t start = pieces->count;

    while (parser->scanner.rest.size > 0 && !is_at_one_of(&parser->scanner, "|)")) {
        NodeId piece = parse_piece(parser, reading);

        LIST_PUSH(parser->scanner.workspace, *pieces, piece);
    }
    if (pieces->count == start) {
        return syntax_empty(parser->syntax);
    }

    NodeId node = pieces->items[--pieces->count];
    while (pieces->count > start) {
        node = syntax_sequence(parser->syntax, pieces->items[--pieces->count], node);
    }
    return node;
}

static NodeId parse_alternatives(Parser *parser, Reading reading)
{
    NodeId node = parse_sequence(parser, reading);

    while (take(&parser->scanner, "|")) {
        node = syntax_either(parser->syntax, node, parse_sequence(parser, reading));
    }
    return node;
}
/* NOLINTEND(misc-no-recursion) */

NodeId parse_pattern(Syntax *syntax, Text pattern, Reading reading)
{
    Parser parser = {{syntax->workspace, pattern.size > 0 ? pattern : text_of("")}, syntax};

    if (pattern.size > MAX_SOURCE_SIZE) {
        workspace_fail(syntax->workspace, STATUS_UNIMPLEMENTED, "is over the limit of %d bytes",
                       MAX_SOURCE_SIZE);
    }
    if (utf8_valid_prefix(pattern.data, pattern.size) < pattern.size) {
        refuse(&parser.scanner, "is not valid UTF-8");
    }
    workspace_spend(syntax->workspace, 20 * pattern.size);

    NodeId root = parse_alternatives(&parser, reading);
    if (parser.scanner.rest.size > 0) {
        refuse(&parser.scanner, "has a ')' too many");
    }
    return root;
}
