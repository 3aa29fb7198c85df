#include "worker/text/jinja/lexer.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "common/characters.h"
#include "worker/text/jinja/numbers.h"

#define DIGITS "0123456789"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_" DIGITS

typedef struct {
    Jinja *jinja;
    const char *start;
    Text rest; /* A NUL follows the text. */
    Buffer *lexemes;
} Lexer;

static void advance(Lexer *lexer, size_t size)
{
    for (size_t offset = 0; offset < size; offset++) {
        lexer->jinja->line += lexer->rest.data[offset] == '\n';
    }
    lexer->rest = text_after(lexer->rest, size);
}

static bool accept(Lexer *lexer, const char *spelling)
{
    bool matches = starts_with(lexer->rest.data, spelling);

    advance(lexer, matches ? strlen(spelling) : 0);
    return matches;
}

static bool starts_with_space(Text text)
{
    return is_space(take_first(&text));
}

static void skip_space(Lexer *lexer)
{
    advance(lexer, lexer->rest.size - strip_start(lexer->rest, NULL).size);
}

static void emit(const Lexer *lexer, LexemeKind kind, const Value *value)
{
    Lexeme lexeme = {kind, lexer->jinja->line, value};

    append_bytes(lexer->jinja, lexer->lexemes, (Text){(const char *)&lexeme, sizeof lexeme});
}

static void take(Lexer *lexer, LexemeKind kind, size_t size)
{
    emit(lexer, kind, make_string(lexer->jinja, (Text){lexer->rest.data, size}));
    advance(lexer, size);
}

static void append_code_point(Jinja *jinja, Writing *string, long code_point)
{
    utf8proc_uint8_t bytes[4];

    if (code_point > INT32_MAX || !utf8proc_codepoint_valid((int32_t)code_point)) {
        refuse(jinja, "an escape for U+%lX", code_point);
        return;
    }

    size_t size = (size_t)utf8proc_encode_char((int32_t)code_point, bytes);
    append_own(jinja, string, (Text){(const char *)bytes, size});
}

/* An octal escape may have fewer digits. */
static void lex_code_point(Lexer *lexer, int base, size_t digit_count, Writing *string)
{
    char digits[9] = "";

    strncat(digits, lexer->rest.data, digit_count);
    size_t size = strspn(digits, base == 8 ? "01234567" : DIGITS "abcdefABCDEF");
    if (size < digit_count && base != 8) {
        fail(lexer->jinja, "an escape needs %zu hexadecimal digits", digit_count);
        return;
    }

    append_code_point(lexer->jinja, string, strtol(digits, NULL, base));
    advance(lexer, size);
}

/* As in Python, a backslash that starts no escape stands for itself. */
static void lex_escape(Lexer *lexer, Writing *string)
{
    static const char letters[] = "abfnrtv\\'\"";
    static const char meanings[] = "\a\b\f\n\r\t\v\\'\"";
    char letter = lexer->rest.data[0];
    const char *known = memchr(letters, letter, sizeof letters - 1);

    if (known != NULL) {
        append_own(lexer->jinja, string, (Text){&meanings[known - letters], 1});
        advance(lexer, 1);
    } else if (letter == 'x' || letter == 'u' || letter == 'U') {
        advance(lexer, 1);
        lex_code_point(lexer, 16, letter == 'x' ? 2 : letter == 'u' ? 4 : 8, string);
    } else if (letter >= '0' && letter <= '7') {
        lex_code_point(lexer, 8, 3, string);
    } else if (letter == 'N' || (letter & 0x80) != 0) {
        refuse(lexer->jinja, "the escape '\\%.*s'", QUOTED(first_characters(lexer->rest, 1)));
    } else if (!accept(lexer, "\n")) {
        append_own(lexer->jinja, string, text_of("\\"));
    }
}

static void lex_string(Lexer *lexer)
{
    const char quote[] = {lexer->rest.data[0], '\0'};
    Writing string = {0};

    advance(lexer, 1);
    while (is_running(lexer->jinja) && !accept(lexer, quote)) {
        if (lexer->rest.size == 0) {
            fail(lexer->jinja, "a string has no end");
        } else if (accept(lexer, "\\")) {
            lex_escape(lexer, &string);
        } else {
            size_t size = larger(strcspn(lexer->rest.data, "\\'\""), 1);

            append_own(lexer->jinja, &string, (Text){lexer->rest.data, size});
            advance(lexer, size);
        }
    }
    emit(lexer, LEXEME_LITERAL, finish_string(lexer->jinja, &string));
}

/* The size of the fraction and the exponent at the start of the text. */
static size_t span_float_tail(Text text)
{
    size_t fraction = text.data[0] == '.' ? span_digits(text_after(text, 1), 10) : 0;
    size_t size = fraction > 0 ? 1 + fraction : 0;

    if (text.data[size] != 'e' && text.data[size] != 'E') {
        return size;
    }

    size_t start = size + 1 + (text.data[size + 1] == '+' || text.data[size + 1] == '-');
    size_t exponent = span_digits(text_after(text, start), 10);
    return exponent > 0 ? start + exponent : size;
}

static void lex_number(Lexer *lexer)
{
    Text rest = lexer->rest;
    bool has_prefix = base_of_prefix(rest) != 0;
    size_t size = has_prefix ? strspn(rest.data, NAME_CHARACTERS) : span_digits(rest, 10);

    /* In `rows.0.1` there is no float. */
    size_t tail = has_prefix || rest.data[-1] == '.' ? 0 : span_float_tail(text_after(rest, size));
    Text spelling = {rest.data, size + tail};
    const Value *number =
        tail > 0 ? parse_float(lexer->jinja, spelling) : parse_integer(lexer->jinja, spelling, 0);

    if (number == NULL || (rest.data[0] == '0' && !has_prefix && tail == 0 && is_true(number))) {
        number = fail(lexer->jinja, "'%.*s' is no number", QUOTED(spelling));
    }
    emit(lexer, LEXEME_LITERAL, number);
    advance(lexer, spelling.size);
}

static void lex_symbol(Lexer *lexer, size_t *open_braces)
{
    const char *text = lexer->rest.data;
    const char pair[] = {text[0], text[1], '\0'};

    if ((text[0] & 0x80) != 0) {
        refuse(lexer->jinja, "'%.*s' in a name", QUOTED(first_characters(lexer->rest, 1)));
        return;
    }
    if (strspn(pair, "+-*/%~<>=!()[]{}.,:|") == 0) {
        fail(lexer->jinja, "unexpected '%c'", text[0]);
        return;
    }

    *open_braces += text[0] == '{';
    *open_braces -= text[0] == '}' && *open_braces > 0;
    take(lexer, LEXEME_SYMBOL,
         pair[1] != '\0' && is_among(text_of(pair), "== != <= >= // **") ? 2 : 1);
}

/* `kind` is the tag's second character. */
static bool accept_close(Lexer *lexer, char kind)
{
    const char trimming[] = {'-', (char)(kind == '{' ? '}' : kind), '}', '\0'};
    const char keeping[] = {'+', kind, '}', '\0'};

    if (accept(lexer, trimming)) {
        skip_space(lexer);
        return true;
    }
    if (accept(lexer, trimming + 1)) {
        advance(lexer, kind != '{' && lexer->rest.data[0] == '\n');
        return true;
    }
    return kind != '{' && accept(lexer, keeping);
}

static void lex_tag(Lexer *lexer, char kind)
{
    size_t open_braces = 0;

    while (is_running(lexer->jinja) && (open_braces > 0 || !accept_close(lexer, kind))) {
        const char *text = lexer->rest.data;

        if (lexer->rest.size == 0) {
            fail(lexer->jinja, "a tag has no end");
        } else if (kind == '#') {
            advance(lexer, 1);
        } else if (starts_with_space(lexer->rest)) {
            skip_space(lexer);
        } else if (text[0] == '\'' || text[0] == '"') {
            lex_string(lexer);
        } else if (text[0] >= '0' && text[0] <= '9') {
            lex_number(lexer);
        } else if (strspn(text, NAME_CHARACTERS) > 0) {
            take(lexer, LEXEME_NAME, strspn(text, NAME_CHARACTERS));
        } else {
            lex_symbol(lexer, &open_braces);
        }
    }
}

/* Returns the text before `tag`, without the white space that `-` or lstrip_blocks removes. */
static Text trim_before(const Lexer *lexer, const char *tag)
{
    Text text = {lexer->rest.data, (size_t)(tag - lexer->rest.data)};

    if (tag[2] == '-') {
        return strip_end(text, NULL);
    }
    if (tag[2] == '+' || tag[1] == '{') {
        return text;
    }

    const char *newline = memrchr(text.data, '\n', text.size);
    size_t line_start = newline != NULL ? (size_t)(newline - text.data) + 1 : 0;
    bool starts_line = newline != NULL || text.data == lexer->start || text.data[-1] == '\n';

    if (starts_line && strip_start(text_after(text, line_start), NULL).size == 0) {
        text.size = line_start;
    }
    return text;
}

static const char *find_tag(Text text)
{
    for (const char *next = text.data; next + 1 < text.data + text.size; next++) {
        if (next[0] == '{' && (next[1] == '{' || next[1] == '%' || next[1] == '#')) {
            return next;
        }
    }
    return NULL;
}

/* Copies the source with "\n" for each line ending, no final newline, and a NUL after it. */
static Text normalize_lines(Jinja *jinja, Text source)
{
    char *lines = reserve(jinja, source.size + 1);
    size_t size = 0;

    if (lines == NULL) {
        return text_of("");
    }
    for (size_t offset = 0; offset < source.size; offset++) {
        const char *next = &source.data[offset];

        offset += next[0] == '\r' && offset + 1 < source.size && next[1] == '\n';
        if ((next[0] != '\r' && next[0] != '\n') || offset + 1 < source.size) {
            lines[size++] = (char)(next[0] == '\r' ? '\n' : next[0]);
        }
    }
    return (Text){lines, size};
}

static size_t size_of_opener(const char *tag)
{
    return tag[2] == '-' || tag[2] == '+' ? 3 : 2;
}

/* Emits the text before `tag`, and moves to the tag's inside. */
static void enter_tag(Lexer *lexer, const char *tag)
{
    Text text = trim_before(lexer, tag);

    if (text.size > 0) {
        emit(lexer, LEXEME_TEXT, make_string(lexer->jinja, text));
    }
    advance(lexer, (size_t)(tag - lexer->rest.data) + size_of_opener(tag));
}

/* Whether the tag is a {% %} with only this word inside. */
static bool is_bare_tag(const Lexer *lexer, const char *tag, const char *word)
{
    size_t offset = (size_t)(tag - lexer->rest.data) + size_of_opener(tag);
    Text inside = strip_start(text_after(lexer->rest, offset), NULL);

    if (tag[1] != '%' || !starts_with(inside.data, word)) {
        return false;
    }

    const char *end = strip_start(text_after(inside, strlen(word)), NULL).data;
    return starts_with(end + (end[0] == '-' || end[0] == '+'), "%}");
}

static void skip_word(Lexer *lexer)
{
    skip_space(lexer);
    advance(lexer, strspn(lexer->rest.data, NAME_CHARACTERS));
    skip_space(lexer);
}

/* Lexes from inside {% raw %} to after {% endraw %}. A newline after {% raw %} is kept. */
static void lex_raw(Lexer *lexer)
{
    skip_word(lexer);
    if (accept(lexer, "-%}")) {
        skip_space(lexer);
    } else if (!accept(lexer, "%}")) {
        fail(lexer->jinja, "'raw' cannot end in '+'");
    }

    const char *tag = find_tag(lexer->rest);
    while (tag != NULL && !is_bare_tag(lexer, tag, "endraw")) {
        tag = find_tag(text_after(lexer->rest, (size_t)(tag - lexer->rest.data) + 1));
    }
    if (tag == NULL) {
        fail(lexer->jinja, "endraw is missing");
        return;
    }

    enter_tag(lexer, tag);
    skip_word(lexer);
    accept_close(lexer, '%');
}

void lex(Jinja *jinja, Text source, Buffer *lexemes)
{
    Text lines = normalize_lines(jinja, source);
    Lexer lexer = {jinja, lines.data, lines, lexemes};

    trust_text(jinja, lines);
    for (const char *tag = NULL; is_running(jinja) && (tag = find_tag(lexer.rest)) != NULL;) {
        bool is_raw = is_bare_tag(&lexer, tag, "raw");

        enter_tag(&lexer, tag);
        if (is_raw) {
            lex_raw(&lexer);
        } else if (tag[1] == '#') {
            lex_tag(&lexer, '#');
        } else {
            emit(&lexer, tag[1] == '{' ? LEXEME_PRINT : LEXEME_TAG, NULL);
            lex_tag(&lexer, tag[1]);
            emit(&lexer, LEXEME_CLOSE, NULL);
        }
    }

    take(&lexer, LEXEME_TEXT, lexer.rest.size);
    emit(&lexer, LEXEME_END, NULL);
}
