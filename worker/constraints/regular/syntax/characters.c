#include "worker/constraints/regular/syntax/characters.h"

#include "worker/constraints/regular/syntax/alphabet.h"
#include "worker/constraints/regular/unicode.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define FROM_TO(first, last) (first), (last) + 1
#define ONLY(character) FROM_TO(character, character)
#define WIDE_SPACES                                                                           \
    ONLY(0xA0), ONLY(0x1680), FROM_TO(0x2000, 0x200A), FROM_TO(0x2028, 0x2029), ONLY(0x202F), \
        ONLY(0x205F), ONLY(0x3000)

/* take_item returns this in place of a character when an item such as \d has added a whole set. */
#define WHOLE_SET UINT32_MAX

enum {
    FIRST_LOW_SURROGATE = 0xDC00,
    MAX_PROPERTY_SIZE = 64,
};

typedef struct {
    CharacterReader *sets;
    Scanner *scanner;
    Workspace *workspace;
} Reader;

static void add_sets(Reader *reader, Values ecmascript, Values python, bool is_negated)
{
    SetOperation operation = is_negated ? SET_UNION_WITH_OTHERS : SET_UNION;

    code_set_apply(reader->workspace, &reader->sets->ecmascript, operation, ecmascript);
    code_set_apply(reader->workspace, &reader->sets->python, operation, python);
}

static void add_range(Reader *reader, uint32_t first, uint32_t last)
{
    if (first != WHOLE_SET) {
        add_sets(reader, VALUES(FROM_TO(first, last)), VALUES(FROM_TO(first, last)), false);
    }
}

/* Lists the characters of some categories and of `more`. The result lasts until the next call. */
static Values list_categories(Reader *reader, Categories categories, Values more)
{
    CodeSet *set = &reader->sets->operand;

    unicode_list_categories(reader->workspace, categories, &set->bounds);
    code_set_apply(reader->workspace, set, SET_UNION, more);
    return values_of(&set->bounds);
}

static Categories named(const char *name)
{
    return unicode_categories_named(text_of(name));
}

/* Adds the set of \d, \w or \s, or for a capital letter its complement. */
static void add_shorthand(Reader *reader, char letter)
{
    Values digits = VALUES(FROM_TO('0', '9'));
    Values word = VALUES(FROM_TO('0', '9'), FROM_TO('A', 'Z'), ONLY('_'), FROM_TO('a', 'z'));
    bool is_negated = letter < 'a';

    if (letter == 'd' || letter == 'D') {
        add_sets(reader, digits, list_categories(reader, named("Nd"), digits), is_negated);
    } else if (letter == 'w' || letter == 'W') {
        add_sets(reader, word, list_categories(reader, named("L") | named("N"), word), is_negated);
    } else {
        add_sets(reader, VALUES(FROM_TO('\t', '\r'), ONLY(' '), WIDE_SPACES, ONLY(0xFEFF)),
                 VALUES(FROM_TO('\t', '\r'), FROM_TO(0x1C, ' '), ONLY(0x85), WIDE_SPACES),
                 is_negated);
    }
}

static Text take_property_name(Scanner *scanner)
{
    if (!take(scanner, "{")) {
        refuse(scanner, "has a \\p or \\P without a name in braces");
    }
    (void)(take(scanner, "General_Category=") || take(scanner, "gc="));

    Text name = {scanner->rest.data, 0};
    for (; name.size < MAX_PROPERTY_SIZE && is_at_one_of(scanner, LETTERS DIGITS "_=");
         name.size++) {
        take_byte(scanner);
    }
    if (!take(scanner, "}")) {
        refuse(scanner, "has a \\p or \\P without a name in braces");
    }
    return name;
}

static void add_property(Reader *reader, bool is_negated)
{
    Text name = take_property_name(reader->scanner);
    Categories categories = unicode_categories_named(name);
    Values ascii = VALUES(FROM_TO(0, 0x7F));
    Values set = VALUES(0);

    if (categories != 0) {
        set = list_categories(reader, categories, (Values){0});
    } else if (text_equals(name, text_of("ASCII"))) {
        set = ascii;
    } else if (!text_equals(name, text_of("Any"))) {
        workspace_fail(reader->workspace, STATUS_UNIMPLEMENTED,
                       "has the property \\p{%.*s}, which is not a general category",
                       (int)name.size, name.data);
    }
    add_sets(reader, set, set, is_negated);
}

static uint32_t take_literal(Scanner *scanner)
{
    if (scanner->rest.size == 0) {
        refuse(scanner, "ends too soon");
    }
    return unicode_take(&scanner->rest);
}

static uint32_t take_hex(Scanner *scanner, size_t digit_count)
{
    uint32_t value = 0;

    if (take_number(scanner, 16, digit_count, &value) < digit_count) {
        refuse(scanner, "has a \\x or \\u that is not the digits of one character");
    }
    return value;
}

/* Reads what follows \u. A surrogate that has no partner matches nothing. */
static uint32_t take_unicode_escape(Scanner *scanner)
{
    uint32_t value = 0;

    if (take(scanner, "{")) {
        if (take_number(scanner, 16, SIZE_MAX, &value) == 0 || value > LAST_CODE_POINT ||
            !take(scanner, "}")) {
            refuse(scanner, "has a \\u{...} that is not the digits of one character");
        }
        return value;
    }

    uint32_t high = take_hex(scanner, 4);
    Scanner ahead = *scanner;
    if (high >= FIRST_SURROGATE && high < FIRST_LOW_SURROGATE && take(&ahead, "\\u") &&
        take_number(&ahead, 16, 4, &value) == 4 && value >= FIRST_LOW_SURROGATE &&
        value < AFTER_SURROGATES) {
        *scanner = ahead;
        return 0x10000 + (high - FIRST_SURROGATE) * 0x400 + value - FIRST_LOW_SURROGATE;
    }
    return high;
}

/* Reads what follows a backslash. Outside a class, the parser has handled \b and backreferences. */
static uint32_t take_escaped(Scanner *scanner)
{
    static const char letters[] = "bfnrtv";
    static const char controls[] = "\b\f\n\r\t\v";
    uint32_t value = 0;

    if (is_at_one_of(scanner, letters)) {
        return (uint32_t)controls[strchr(letters, take_byte(scanner)) - letters];
    }
    if (take_number(scanner, 8, is_at_one_of(scanner, "0123") ? 3 : 2, &value) > 0) {
        return value;
    }
    if (!is_at_one_of(scanner, LETTERS DIGITS)) {
        return take_literal(scanner);
    }

    char letter = take_byte(scanner);
    if (letter == 'x') {
        return take_hex(scanner, 2);
    }
    if (letter == 'u') {
        return take_unicode_escape(scanner);
    }
    if (letter == 'c' && is_at_one_of(scanner, LETTERS)) {
        return (uint32_t)take_byte(scanner) % 32;
    }
    workspace_fail(scanner->workspace, STATUS_UNIMPLEMENTED, "has the escape \\%c", letter);
}

/* Gives the next character, or adds the set that is next and gives WHOLE_SET. */
static uint32_t take_item(Reader *reader)
{
    Scanner *scanner = reader->scanner;

    if (!take(scanner, "\\")) {
        return take_literal(scanner);
    }
    if (is_at_one_of(scanner, "dDwWsS")) {
        add_shorthand(reader, take_byte(scanner));
    } else if (is_at_one_of(scanner, "pP")) {
        add_property(reader, take_byte(scanner) == 'P');
    } else {
        return take_escaped(scanner);
    }
    return WHOLE_SET;
}

static void add_class_range(Reader *reader)
{
    uint32_t first = take_item(reader);

    if (is_at(reader->scanner, "-]") || !take(reader->scanner, "-")) {
        add_range(reader, first, first);
        return;
    }

    /* Beside a set, as in [\w-.], the hyphen stands for itself. */
    uint32_t last = take_item(reader);
    if (first == WHOLE_SET || last == WHOLE_SET) {
        add_range(reader, first, first);
        add_range(reader, '-', '-');
        add_range(reader, last, last);
    } else if (first <= last) {
        add_range(reader, first, last);
    } else {
        refuse(reader->scanner, "has a range that runs backwards");
    }
}

/* Reads a class, whose opening bracket has been taken. */
static void add_class(Reader *reader)
{
    bool is_negated = take(reader->scanner, "^");

    reader->sets->has_read_empty_class |= is_at(reader->scanner, "]");
    while (!take(reader->scanner, "]")) {
        if (reader->scanner->rest.size == 0) {
            refuse(reader->scanner, "lacks a ']'");
        }
        add_class_range(reader);
    }
    if (is_negated) {
        code_set_apply(reader->workspace, &reader->sets->ecmascript, SET_COMPLEMENT, (Values){0});
        code_set_apply(reader->workspace, &reader->sets->python, SET_COMPLEMENT, (Values){0});
    }
}

static void add_next(Reader *reader)
{
    /* To Python, []a] is one class. To ECMAScript, it is an empty class and two characters. */
    if (reader->sets->has_read_empty_class && is_at(reader->scanner, "]")) {
        refuse(reader->scanner, "has a class that starts with ']'; escape that");
    }

    if (take(reader->scanner, "[")) {
        add_class(reader);
    } else if (take(reader->scanner, ".")) {
        add_sets(reader, VALUES(ONLY('\n'), ONLY('\r'), FROM_TO(0x2028, 0x2029)),
                 VALUES(ONLY('\n')), true);
    } else {
        uint32_t character = take_item(reader);

        add_range(reader, character, character);
    }
}

Values read_character_set(CharacterReader *reader, Scanner *scanner, Reading reading)
{
    reader->ecmascript.bounds.count = 0;
    reader->python.bounds.count = 0;
    add_next(&(Reader){reader, scanner, scanner->workspace});
    code_set_apply(scanner->workspace, &reader->ecmascript,
                   reading == READING_WIDE ? SET_UNION : SET_INTERSECTION,
                   values_of(&reader->python.bounds));
    return values_of(&reader->ecmascript.bounds);
}
