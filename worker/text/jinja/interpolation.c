#include "worker/text/jinja/interpolation.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/characters.h"
#include "worker/text/jinja/comparing.h"
#include "worker/text/jinja/numbers.h"
#include "worker/text/jinja/printing.h"

enum {
    MAX_PRECISION = 100,

    /* The largest float has 309 digits before its point. */
    MAX_NUMBER_SIZE = 320 + MAX_PRECISION,
};

/* How one value is formatted. If a field was not given, a character is '\0' and a number is -1. */
typedef struct {
    Text fill;
    char align; /* '<', '>', '^', or '=' for between the sign and the digits. */
    char sign;  /* '+' or ' ', to stand before a number that is not negative. */
    char grouping;
    int64_t width;
    int64_t precision;
    char type;
} Style;

typedef struct {
    Jinja *jinja;
    Text rest;
    Writing output;
    Items values;
    size_t used_count;
    bool has_numbered_fields;
} Filler;

/* Takes and returns the next byte if it is one of `bytes`. Otherwise returns '\0'. */
static char take_one_of(Text *text, const char *bytes)
{
    if (text->size == 0 || text->data[0] == '\0' || strchr(bytes, text->data[0]) == NULL) {
        return '\0';
    }
    *text = text_after(*text, 1);
    return text->data[-1];
}

static Text take_until(Text *text, const char *bytes)
{
    Text taken = {text->data, 0};

    for (Text next = *text; next.size > 0 && take_one_of(&next, bytes) == '\0'; taken.size++) {
        next = text_after(next, 1);
    }
    *text = text_after(*text, taken.size);
    return taken;
}

/* Takes a decimal number, or returns -1 if there is none. A huge one saturates, past INT32_MAX. */
static int64_t take_count(Text *text)
{
    int64_t count = -1;

    for (char digit = '\0'; (digit = take_one_of(text, "0123456789")) != '\0';) {
        count = count > INT32_MAX ? count : (count < 0 ? 0 : 10 * count) + (digit - '0');
    }
    return count;
}

static void append_padded(Filler *filler, const Style *style, const char *sign, Text body)
{
    Jinja *jinja = filler->jinja;
    Writing *output = &filler->output;
    int64_t gap = style->width - (int64_t)(strlen(sign) + count_characters(body));
    int64_t before = style->align == '<' ? 0 : style->align == '^' ? gap / 2 : gap;

    append_string(jinja, output, style->align == '=' ? sign : "");
    append_repeated(jinja, output, style->fill, before);
    append_string(jinja, output, style->align == '=' ? "" : sign);
    append_text(jinja, output, body);
    append_repeated(jinja, output, style->fill, gap - before);
}

static void append_cut(Filler *filler, const Style *style, Text text)
{
    append_padded(filler, style, "",
                  style->precision >= 0 ? first_characters(text, (size_t)style->precision) : text);
}

static void spell_integer(int64_t number, const Style *style, char *digits)
{
    uint64_t size = number < 0 ? -(uint64_t)number : (uint64_t)number;

    snprintf(digits, MAX_NUMBER_SIZE,
             style->type == 'x'   ? "%.*" PRIx64
             : style->type == 'X' ? "%.*" PRIX64
             : style->type == 'o' ? "%.*" PRIo64
                                  : "%.*" PRIu64,
             style->precision > 0 ? (int)style->precision : 1, size);
}

static void spell_float(double number, const Style *style, char *digits)
{
    int type = tolower(style->type);

    snprintf(digits, MAX_NUMBER_SIZE,
             type == 'e'   ? "%.*e"
             : type == 'g' ? "%.*g"
             : type == '%' ? "%.*f%%"
                           : "%.*f",
             (int)style->precision, fabs(type == '%' ? 100 * number : number));
    for (; type != style->type && *digits != '\0'; digits++) {
        *digits = (char)toupper((unsigned char)*digits);
    }
}

/* The caller has checked that the style's type suits the number. */
static void append_number(Filler *filler, const Style *style, const Value *number)
{
    const char sign[] = {
        (char)(signbit(real_of(number)) && !isnan(real_of(number)) ? '-' : style->sign), '\0'};
    char digits[MAX_NUMBER_SIZE];
    Writing grouped = {0};

    if (style->precision > MAX_PRECISION) {
        refuse(filler->jinja, "a precision of over %d digits", MAX_PRECISION);
        return;
    }
    if (strchr("dxXo", style->type) != NULL) {
        spell_integer(number->integer, style, digits);
    } else {
        spell_float(real_of(number), style, digits);
    }

    size_t whole_size = style->grouping != '\0' ? strspn(digits, "0123456789") : 0;
    for (size_t index = 0; digits[index] != '\0'; index++) {
        if (index > 0 && index < whole_size && (whole_size - index) % 3 == 0) {
            append_own(filler->jinja, &grouped, (Text){&style->grouping, 1});
        }
        append_own(filler->jinja, &grouped, (Text){&digits[index], 1});
    }
    spend(filler->jinja, FLOAT_COST);
    append_padded(filler, style, sign,
                  as_text(filler->jinja, finish_string(filler->jinja, &grouped)));
}

static const Value *value_at(Filler *filler, size_t index)
{
    return index < filler->values.count
               ? filler->values.data[index]
               : fail(filler->jinja, "a format has more fields than values");
}

static const Value *value_named(Filler *filler, const Fields *fields, Text name)
{
    const Value *value = find_field(filler->jinja, fields, make_string(filler->jinja, name));

    return value != NULL ? value
                         : fail(filler->jinja, "a format has no value for '%.*s'", QUOTED(name));
}

static Style take_percent_style(Text *rest)
{
    Style style = {.fill = text_of(" "), .align = '>'};
    bool has_zeros = false;

    for (char flag = '\0'; (flag = take_one_of(rest, "-+ 0")) != '\0';) {
        if (flag == '-') {
            style.align = '<';
        } else if (flag == '0') {
            has_zeros = true;
        } else if (style.sign != '+') {
            style.sign = flag;
        }
    }

    style.width = take_count(rest);
    style.precision = -1;
    if (take_one_of(rest, ".") != '\0') {
        int64_t precision = take_count(rest);
        style.precision = precision < 0 ? 0 : precision;
    }

    style.type = take_one_of(rest, "srdiuxXoeEfFgG");
    if (has_zeros && style.align == '>' && style.type != 's' && style.type != 'r') {
        style.fill = text_of("0");
        style.align = '=';
    }
    return style;
}

static void fill_percent_field(Filler *filler, const Value *value)
{
    Jinja *jinja = filler->jinja;
    Style style = take_percent_style(&filler->rest);

    if (style.type == '\0') {
        refuse(jinja, "'%.*s' in a format with '%%'", QUOTED(first_characters(filler->rest, 1)));
    } else if (style.type == 's' || style.type == 'r') {
        append_cut(filler, &style,
                   as_text(jinja, style.type == 'r' ? as_repr(jinja, value) : value));
    } else if (!is_number(value) || (!is_integer(value) && strchr("xXo", style.type) != NULL)) {
        fail(jinja, "'%%%c' cannot take %s", style.type, describe_kind(value));
    } else if (strchr("diu", style.type) != NULL) {
        style.type = 'd';
        append_number(filler, &style,
                      is_integer(value) ? value : truncate_float(jinja, value->real));
    } else {
        append_number(filler, &style, value);
    }
}

static Filler start_filling(Jinja *jinja, const Value *pattern, Items values)
{
    if (pattern->is_markup) {
        refuse(jinja, "a format that is marked as safe");
    }
    spend_each(jinja, pattern->text.size, CHARACTER_COST);
    return (Filler){jinja, pattern->text, .values = values};
}

const Value *interpolate_percent(Jinja *jinja, const Value *pattern, const Value *values)
{
    Filler filler = start_filling(
        jinja, pattern, values->kind == VALUE_TUPLE ? values->items : (Items){&values, 1});

    while (filler.rest.size > 0 && spend(jinja, STEP_COST)) {
        if (take_one_of(&filler.rest, "%") == '\0') {
            append_text(jinja, &filler.output, take_until(&filler.rest, "%"));
        } else if (take_one_of(&filler.rest, "%") != '\0') {
            append_string(jinja, &filler.output, "%");
        } else if (take_one_of(&filler.rest, "(") == '\0') {
            fill_percent_field(&filler, value_at(&filler, filler.used_count++));
        } else if (values->kind == VALUE_MAPPING) {
            Text name = take_until(&filler.rest, ")");

            take_one_of(&filler.rest, ")");
            filler.used_count = filler.values.count;
            fill_percent_field(&filler, value_named(&filler, values->fields, name));
        } else {
            fail(jinja, "a format with names needs a mapping");
        }
    }

    /* Python treats anything with subscripts as a mapping, and allows a mapping to go unused. */
    bool may_be_left = values->kind == VALUE_MAPPING || values->kind == VALUE_LIST ||
                       values->kind == VALUE_RANGE || values->kind == VALUE_UNDEFINED;
    if (filler.used_count < filler.values.count && !may_be_left) {
        fail(jinja, "a format has more values than fields");
    }
    return finish_string(jinja, &filler.output);
}

/* [[fill]align][sign][0][width][grouping][.precision][type] */
static Style take_brace_style(Text *rest, bool is_for_number)
{
    Text after_fill = skip_characters(*rest, 1);
    Style style = {.align = take_one_of(&after_fill, "<>^=")};

    if (style.align != '\0') {
        style.fill = first_characters(*rest, 1);
        *rest = after_fill;
    } else {
        style.align = take_one_of(rest, "<>^=");
    }
    style.sign = take_one_of(rest, "+ ");

    bool has_zeros = style.fill.size == 0 && take_one_of(rest, "0") != '\0';
    if (style.fill.size == 0) {
        style.fill = text_of(has_zeros ? "0" : " ");
    }
    if (style.align == '\0') {
        style.align = (char)(!is_for_number ? '<' : has_zeros ? '=' : '>');
    }

    style.width = take_count(rest);
    style.grouping = take_one_of(rest, ",_");
    style.precision = take_one_of(rest, ".") != '\0' ? take_count(rest) : -1;
    style.type = take_one_of(rest, is_for_number ? "dxXoeEfFgG%" : "s");
    return style;
}

static bool suits(const Style *style, const Value *value)
{
    if (value->kind == VALUE_STRING) {
        return style->sign == '\0' && style->grouping == '\0' && style->align != '=';
    }
    if (!is_number(value) || style->type == '\0' ||
        (style->grouping != '\0' && (style->align == '=' || strchr("xXo", style->type) != NULL))) {
        return false;
    }
    return strchr("dxXo", style->type) == NULL || (is_integer(value) && style->precision < 0);
}

static void append_styled(Filler *filler, Text specification, const Value *value)
{
    Text rest = specification;
    Style style = take_brace_style(&rest, is_number(value));

    if (style.type == '\0' && is_integer(value)) {
        style.type = 'd';
    }

    if (specification.size == 0) {
        append_text(filler->jinja, &filler->output, as_text(filler->jinja, value));
    } else if (rest.size > 0 || !suits(&style, value)) {
        refuse(filler->jinja, "the format '%.*s' for %s", QUOTED(specification),
               describe_kind(value));
    } else if (is_number(value)) {
        append_number(filler, &style, value);
    } else {
        append_cut(filler, &style, value->text);
    }
}

static const Value *value_of_field(Filler *filler, Text name, const Fields *keywords)
{
    Text after_number = name;
    int64_t number = take_count(&after_number);

    if (after_number.size > 0) {
        return value_named(filler, keywords, name);
    }

    const Value *value = value_at(filler, number < 0 ? filler->used_count++ : (size_t)number);
    filler->has_numbered_fields |= number >= 0;
    return filler->has_numbered_fields && filler->used_count > 0
               ? fail(filler->jinja, "a format has fields both with and without numbers")
               : value;
}

/* name[!conversion][:specification]} */
static void fill_brace_field(Filler *filler, const Fields *keywords)
{
    Jinja *jinja = filler->jinja;
    Text whole = take_until(&filler->rest, "{}");
    Text field = whole;
    Text name = take_until(&field, "!:.[");
    char conversion = '\0';

    if (take_one_of(&field, "!") != '\0') {
        conversion = take_one_of(&field, "rs");
    }
    if (filler->rest.size == 0) {
        fail(jinja, "a format has a '{' without its '}'");
    } else if (take_one_of(&filler->rest, "}") == '\0' ||
               (field.size > 0 && take_one_of(&field, ":") == '\0')) {
        refuse(jinja, "the field '{%.*s' in a format", QUOTED(whole));
    }

    const Value *value = value_of_field(filler, name, keywords);
    if (conversion != '\0') {
        value = conversion == 'r' ? as_repr(jinja, value) : as_string(jinja, value);
    }
    append_styled(filler, field, value);
}

const Value *interpolate_braces(Jinja *jinja, const Value *pattern, Items positional,
                                const Fields *keywords)
{
    Filler filler = start_filling(jinja, pattern, positional);

    while (filler.rest.size > 0 && spend(jinja, STEP_COST)) {
        const char brace[] = {take_one_of(&filler.rest, "{}"), '\0'};

        if (brace[0] == '\0') {
            append_text(jinja, &filler.output, take_until(&filler.rest, "{}"));
        } else if (take_one_of(&filler.rest, brace) != '\0') {
            append_string(jinja, &filler.output, brace);
        } else if (brace[0] == '{') {
            fill_brace_field(&filler, keywords);
        } else {
            fail(jinja, "a format has a '}' without its '{'");
        }
    }
    return finish_string(jinja, &filler.output);
}
