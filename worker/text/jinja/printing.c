#include "worker/text/jinja/printing.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/characters.h"
#include "worker/text/jinja/comparing.h"
#include "worker/text/jinja/numbers.h"
#include "worker/text/json_escape.h"

typedef enum {
    ESCAPES_SINGLE_QUOTED,
    ESCAPES_DOUBLE_QUOTED,
    ESCAPES_JSON,
    ESCAPES_ASCII_JSON,
    ESCAPES_HTML,
} Escapes;

/* A character's escape sequence, which is empty if the character needs none. */
typedef struct {
    char text[16];
} Escape;

static Escape escape_for_python(int32_t character, char quote)
{
    Escape escape = {""};

    if (character == '\n' || character == '\r' || character == '\t') {
        escape = character == '\n'   ? (Escape){"\\n"}
                 : character == '\r' ? (Escape){"\\r"}
                                     : (Escape){"\\t"};
    } else if (character == quote || character == '\\') {
        escape = (Escape){{'\\', (char)character}};
    } else if (!is_printable(character)) {
        snprintf(escape.text, sizeof escape.text,
                 character <= 0xFF     ? "\\x%02x"
                 : character <= 0xFFFF ? "\\u%04x"
                                       : "\\U%08x",
                 (unsigned)character);
    }
    return escape;
}

static Escape escape_for_json(int32_t character, bool is_ascii)
{
    unsigned code = (unsigned)character;
    Escape escape = {""};

    if (code <= '~') {
        json_escape_byte((uint8_t)code, escape.text);
    } else if (is_ascii && code > 0xFFFF) {
        snprintf(escape.text, sizeof escape.text, "\\u%04x\\u%04x",
                 0xD800 + (((code - 0x10000) >> 10) & 0x3FF), 0xDC00 + (code & 0x3FF));
    } else if (is_ascii) {
        snprintf(escape.text, sizeof escape.text, "\\u%04x", code);
    }
    return escape;
}

static Escape escape_for_html(int32_t character)
{
    switch (character) {
    case '&':
        return (Escape){"&amp;"};
    case '<':
        return (Escape){"&lt;"};
    case '>':
        return (Escape){"&gt;"};
    case '\'':
        return (Escape){"&#39;"};
    case '"':
        return (Escape){"&#34;"};
    default:
        return (Escape){""};
    }
}

static Escape escape_of(int32_t character, Escapes escapes)
{
    switch (escapes) {
    case ESCAPES_SINGLE_QUOTED:
        return escape_for_python(character, '\'');
    case ESCAPES_DOUBLE_QUOTED:
        return escape_for_python(character, '"');
    case ESCAPES_HTML:
        return escape_for_html(character);
    default:
        return escape_for_json(character, escapes == ESCAPES_ASCII_JSON);
    }
}

static void append_escaped(Jinja *jinja, Writing *output, Text text, Escapes escapes)
{
    Text plain = {text.data, 0};

    while (text.size > 0 && spend(jinja, CHARACTER_COST / 2)) {
        Escape escape = escape_of(take_first(&text), escapes);

        if (escape.text[0] == '\0') {
            plain.size = (size_t)(text.data - plain.data);
        } else {
            append_text(jinja, output, plain);
            append_string(jinja, output, escape.text);
            plain = (Text){text.data, 0};
        }
    }
    append_text(jinja, output, plain);
}

static void append_quoted(Jinja *jinja, Writing *output, Text text, Escapes escapes)
{
    const char *quote = escapes == ESCAPES_SINGLE_QUOTED ? "'" : "\"";

    append_string(jinja, output, quote);
    append_escaped(jinja, output, text, escapes);
    append_string(jinja, output, quote);
}

static void append_repr(Jinja *jinja, Writing *output, const Value *value);

static void append_string_repr(Jinja *jinja, Writing *output, const Value *string)
{
    Text text = string->text;
    bool prefers_double =
        memchr(text.data, '\'', text.size) != NULL && memchr(text.data, '"', text.size) == NULL;

    append_string(jinja, output, string->is_markup ? "Markup(" : "");
    append_quoted(jinja, output, text,
                  prefers_double ? ESCAPES_DOUBLE_QUOTED : ESCAPES_SINGLE_QUOTED);
    append_string(jinja, output, string->is_markup ? ")" : "");
}

/* `keys` is NULL unless the items are a mapping's values. */
static void append_members(Jinja *jinja, Writing *output, const char *opener, const Items *keys,
                           const Items *items, const char *closer)
{
    append_string(jinja, output, opener);
    for (size_t index = 0; index < items->count && is_running(jinja); index++) {
        append_string(jinja, output, index > 0 ? ", " : "");
        if (keys != NULL) {
            append_repr(jinja, output, keys->data[index]);
            append_string(jinja, output, ": ");
        }
        append_repr(jinja, output, items->data[index]);
    }
    append_string(jinja, output, closer);
}

static void append_repr(Jinja *jinja, Writing *output, const Value *value)
{
    if (!descend(jinja)) {
        return;
    }

    switch (value->kind) {
    case VALUE_UNDEFINED:
        append_string(jinja, output, "Undefined");
        break;
    case VALUE_NONE:
        append_string(jinja, output, "None");
        break;
    case VALUE_BOOLEAN:
        append_string(jinja, output, value->integer != 0 ? "True" : "False");
        break;
    case VALUE_INTEGER:
        append_integer(jinja, output, value->integer);
        break;
    case VALUE_FLOAT:
        if (value->spelling.size > 0) {
            append_own(jinja, output, value->spelling);
        } else {
            append_float(jinja, output, value->real);
        }
        break;
    case VALUE_STRING:
        append_string_repr(jinja, output, value);
        break;
    case VALUE_LIST:
        append_members(jinja, output, "[", NULL, &value->items, "]");
        break;
    case VALUE_TUPLE:
        append_members(jinja, output, "(", NULL, &value->items,
                       value->items.count == 1 ? ",)" : ")");
        break;
    case VALUE_KEYS:
        append_members(jinja, output, "dict_keys([", NULL, &value->items, "])");
        break;
    case VALUE_VALUES:
        append_members(jinja, output, "dict_values([", NULL, &value->items, "])");
        break;
    case VALUE_PAIRS:
        append_members(jinja, output, "dict_items([", NULL, &value->items, "])");
        break;
    case VALUE_MAPPING:
        append_members(jinja, output, "{", &value->fields->keys, &value->fields->values, "}");
        break;
    case VALUE_NAMESPACE:
        append_members(jinja, output, "<Namespace {", &value->fields->keys, &value->fields->values,
                       "}>");
        break;
    default:
        /* For most other kinds, Python prints a memory address. */
        refuse(jinja, "printing %s", describe_kind(value));
    }
    ascend(jinja);
}

const Value *as_repr(Jinja *jinja, const Value *value)
{
    Writing text = {0};

    append_repr(jinja, &text, value);
    return finish_string(jinja, &text);
}

const Value *as_string(Jinja *jinja, const Value *value)
{
    static const Value empty = {VALUE_STRING, .text = {"", 0}};

    if (value->kind != VALUE_STRING && value->kind != VALUE_UNDEFINED) {
        value = as_repr(jinja, value);
    }
    return value->kind == VALUE_STRING ? value : &empty;
}

Text as_text(Jinja *jinja, const Value *value)
{
    return as_string(jinja, value)->text;
}

const Value *as_escaped(Jinja *jinja, const Value *value)
{
    Writing text = {0};

    if (value->is_markup) {
        return value;
    }
    append_escaped(jinja, &text, as_text(jinja, value), ESCAPES_HTML);
    return make_markup(jinja, as_text(jinja, finish_string(jinja, &text)));
}

typedef struct {
    Jinja *jinja;
    const JsonStyle *style;
    Writing text;
    int64_t level;
} Dump;

static void dump_value(Dump *dump, const Value *value);

static void dump_scalar(Dump *dump, const Value *value)
{
    Jinja *jinja = dump->jinja;

    if (value->kind == VALUE_STRING) {
        append_quoted(jinja, &dump->text, value->text,
                      dump->style->is_ascii ? ESCAPES_ASCII_JSON : ESCAPES_JSON);
    } else if (value->kind == VALUE_NONE) {
        append_string(jinja, &dump->text, "null");
    } else if (value->kind == VALUE_BOOLEAN) {
        append_string(jinja, &dump->text, value->integer != 0 ? "true" : "false");
    } else if (value->kind == VALUE_FLOAT && !isfinite(value->real)) {
        append_string(jinja, &dump->text,
                      isnan(value->real) ? "NaN"
                      : value->real < 0  ? "-Infinity"
                                         : "Infinity");
    } else if (is_number(value)) {
        append_repr(jinja, &dump->text, value);
    } else {
        wrong_type(jinja, "tojson", value);
    }
}

static void dump_key(Dump *dump, const Value *key)
{
    const char *quote = key->kind == VALUE_STRING ? "" : "\"";

    append_string(dump->jinja, &dump->text, quote);
    dump_scalar(dump, key);
    append_string(dump->jinja, &dump->text, quote);
    append_text(dump->jinja, &dump->text, dump->style->key_separator);
}

static void start_line(Dump *dump)
{
    if (dump->style->has_lines) {
        append_string(dump->jinja, &dump->text, "\n");
        append_repeated(dump->jinja, &dump->text, dump->style->indent, dump->level);
    }
}

/* `keys` is NULL for a list. */
static void dump_members(Dump *dump, const Items *keys, const Items *items)
{
    append_string(dump->jinja, &dump->text, keys != NULL ? "{" : "[");
    dump->level++;

    for (size_t index = 0; index < items->count && is_running(dump->jinja); index++) {
        if (index > 0) {
            append_text(dump->jinja, &dump->text, dump->style->item_separator);
        }
        start_line(dump);
        if (keys != NULL) {
            dump_key(dump, keys->data[index]);
        }
        dump_value(dump, items->data[index]);
    }

    dump->level--;
    if (items->count > 0) {
        start_line(dump);
    }
    append_string(dump->jinja, &dump->text, keys != NULL ? "}" : "]");
}

static void dump_mapping(Dump *dump, const Fields *fields)
{
    Fields ordered = *fields;

    if (dump->style->sorts_keys) {
        ordered.keys = sort_items(dump->jinja, fields->keys, fields->keys, false);
        ordered.values = sort_items(dump->jinja, fields->values, fields->keys, false);
    }
    dump_members(dump, &ordered.keys, &ordered.values);
}

static void dump_value(Dump *dump, const Value *value)
{
    if (!descend(dump->jinja)) {
        return;
    }

    if (value->kind == VALUE_MAPPING) {
        dump_mapping(dump, value->fields);
    } else if (is_list_or_tuple(value)) {
        dump_members(dump, NULL, &value->items);
    } else {
        dump_scalar(dump, value);
    }
    ascend(dump->jinja);
}

const Value *as_json(Jinja *jinja, const Value *value, const JsonStyle *style)
{
    Dump dump = {jinja, style};

    dump_value(&dump, value);
    return finish_string(jinja, &dump.text);
}
