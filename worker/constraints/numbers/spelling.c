#include "worker/constraints/numbers/spelling.h"

static bool take_byte(Text *text, char byte)
{
    if (text->size == 0 || text->data[0] != byte) {
        return false;
    }
    *text = text_after(*text, 1);
    return true;
}

static Text take_digits(Text *text, char highest)
{
    Text digits = {text->data, 0};

    while (digits.size < text->size && text->data[digits.size] >= '0' &&
           text->data[digits.size] <= highest) {
        digits.size++;
    }
    *text = text_after(*text, digits.size);
    return digits;
}

static bool append_digits(Spelling *spelling, Text digits)
{
    int count = spelling->count;

    if (digits.size > (size_t)(MAX_DIGITS - count)) {
        return false;
    }
    for (size_t i = 0; i < digits.size; i++) {
        spelling->digits[count++] = digits.data[i];
    }
    spelling->count = count;
    return true;
}

static bool read_integer(Text *text, Spelling *spelling)
{
    spelling->is_negative = take_byte(text, '-');
    bool is_zero = take_byte(text, '0');
    bool fits = is_zero || append_digits(spelling, take_digits(text, '9'));

    spelling->point = spelling->count;
    spelling->is_complete = is_zero || spelling->count > 0;
    return fits;
}

static bool read_fraction(Text *text, Spelling *spelling)
{
    if (!spelling->is_complete || !take_byte(text, '.')) {
        return true;
    }
    size_t zeros = spelling->count == 0 ? take_digits(text, '0').size : 0;
    Text digits = take_digits(text, '9');

    /* A digit must follow the point, so there must be room for one. */
    if (zeros > MAX_DIGITS || spelling->count == MAX_DIGITS) {
        return false;
    }
    spelling->is_plain = false;
    spelling->is_complete = zeros + digits.size > 0;
    spelling->point -= (int)zeros;
    return append_digits(spelling, digits);
}

static bool read_exponent(Text *text, Spelling *spelling)
{
    if (!spelling->is_complete || !(take_byte(text, 'e') || take_byte(text, 'E'))) {
        return true;
    }
    if (take_byte(text, '-')) {
        spelling->exponent_sign = -1;
    } else if (take_byte(text, '+') || text->size > 0) {
        spelling->exponent_sign = 1;
    }
    size_t zeros = take_digits(text, '0').size;
    Text digits = take_digits(text, '9');

    if (zeros > MAX_DIGITS || digits.size > MAX_EXPONENT_DIGITS) {
        return false;
    }
    for (size_t i = 0; i < digits.size; i++) {
        spelling->exponent = 10 * spelling->exponent + (digits.data[i] - '0');
    }
    spelling->is_plain = false;
    spelling->has_exponent = true;
    spelling->is_complete = zeros + digits.size > 0;
    return true;
}

bool spelling_read(Text text, Spelling *spelling)
{
    /* The fields are set one by one, since clearing the digits would take longer than reading. */
    spelling->is_negative = spelling->is_complete = spelling->has_exponent = false;
    spelling->is_plain = true;
    spelling->exponent_sign = spelling->exponent = spelling->point = spelling->count = 0;

    return text.size == 0 || (read_integer(&text, spelling) && read_fraction(&text, spelling) &&
                              read_exponent(&text, spelling) && text.size == 0);
}

Decimal spelling_value(const Spelling *spelling)
{
    return decimal_of(spelling->digits, spelling->count,
                      spelling->point + spelling->exponent_sign * spelling->exponent);
}

Completions completions_of_value(Decimal value)
{
    return (Completions){value, ALL_DIGITS, 1, {{value.point, value.point}}};
}

/* Adds the exponents from `least` to `most`, with the spelling's sign if it has one yet. */
static void add_exponents(Completions *completions, const Spelling *spelling, int least, int most)
{
    int index = completions->range_count++;

    completions->points[index].first =
        spelling->point + (spelling->exponent_sign > 0 ? least : -most);
    completions->points[index].last =
        spelling->point + (spelling->exponent_sign < 0 ? -least : most);
}

Completions completions_of(const Spelling *spelling)
{
    Completions completions = {
        .start = spelling_value(spelling),
        .settled = spelling->has_exponent ? ALL_DIGITS : spelling->count,
    };

    if (spelling->exponent == 0) {
        add_exponents(&completions, spelling, 0, MAX_EXPONENT);
        return completions;
    }
    /* The exponent 12 can become 12, 120 to 129, or 1200 to 1299. */
    for (int least = spelling->exponent, count = 1; least <= MAX_EXPONENT;
         least *= 10, count *= 10) {
        add_exponents(&completions, spelling, least, least + count - 1);
    }
    return completions;
}

Completions completions_of_plain(const Spelling *spelling)
{
    Decimal value = spelling_value(spelling);

    if (spelling->count == 0) {
        return spelling->is_complete ? completions_of_value(value) : EVERY_VALUE;
    }
    return (Completions){value, spelling->count, 1, {{value.point, MAX_EXPONENT}}};
}

/* The least point of a completion that is at least `point`, or INT_MAX. */
static int next_point(const Completions *completions, int point)
{
    int next = INT_MAX;

    for (int i = 0; i < completions->range_count; i++) {
        int first = completions->points[i].first > point ? completions->points[i].first : point;
        if (first <= completions->points[i].last && first < next) {
            next = first;
        }
    }
    return next;
}

/* Compares the settled digits of the value with those of the completions. */
static int compare_settled(const Completions *completions, Decimal value)
{
    if (value.count > completions->settled) {
        value = decimal_of(value.digits, completions->settled, value.point);
    }
    value.point = completions->start.point;
    return decimal_compare(value, completions->start);
}

bool completions_include(const Completions *completions, Decimal value)
{
    return completions->settled == 0 ||
           (compare_settled(completions, value) == 0 &&
            (value.count == 0 || next_point(completions, value.point) == value.point));
}

bool completions_advance(const Completions *completions, Cut *cut)
{
    Decimal next = completions->start;

    if (completions->settled == 0) {
        return true;
    }
    if (next.count == 0) {
        return cut->value.count == 0 && !cut->is_after;
    }
    int order = compare_settled(completions, cut->value);
    bool is_past = order > 0 || (order == 0 && cut->is_after && completions->settled == ALL_DIGITS);
    int point = is_past ? cut->value.point + 1 : cut->value.point;
    int lowest = next.count - MAX_PLACES;

    next.point = next_point(completions, point > lowest ? point : lowest);
    if (order != 0 || next.point != cut->value.point) {
        *cut = cut_before(next);
    }
    return next.point != INT_MAX;
}
