/* The methods of strings that search, count or classify. */
#include <string.h>
#include <utf8proc.h>

#include "common/characters.h"
#include "worker/text/jinja/builtins/tables.h"
#include "worker/text/jinja/letter_case.h"

const char *find_text(Jinja *jinja, Text text, Text part, Side side)
{
    if (side == SIDE_START) {
        return memmem(text.data, text.size, part.data, part.size);
    }

    /* There is no backwards memmem. This search is not linear, so each try is charged. */
    for (; text.size >= part.size && spend(jinja, 2 + part.size / 8); text.size--) {
        if (has_affix(text, part, SIDE_END)) {
            return text.data + text.size - part.size;
        }
    }
    return NULL;
}

bool has_affix(Text text, Text affix, Side side)
{
    return affix.size <= text.size &&
           memcmp(text.data + (side == SIDE_END ? text.size - affix.size : 0), affix.data,
                  affix.size) == 0;
}

static size_t bound_argument(const Invocation *call, size_t index, int64_t length, int64_t fallback)
{
    int64_t bound = is_given(call, index) ? integer_argument(call, index, 0) : fallback;

    bound += bound < 0 ? length : 0;
    return bound < 0 ? 0 : (size_t)bound;
}

/*
 * Cuts the subject to its `start` and `end` arguments. If they cross, returns false: not even '' is
 * found.
 */
static bool searched_part(const Invocation *call, Text *part)
{
    *part = call->subject->text;
    if (!is_given(call, 1) && !is_given(call, 2)) {
        return true;
    }

    size_t length = count_characters(subject_text(call));
    size_t start = bound_argument(call, 1, (int64_t)length, 0);
    size_t end = smaller(bound_argument(call, 2, (int64_t)length, (int64_t)length), length);

    *part = skip_characters(first_characters(*part, end), start);
    return start <= end;
}

static const Value *run_affix(const Invocation *call)
{
    const Value *wanted = call->arguments[0];
    Items affixes = wanted->kind == VALUE_TUPLE ? wanted->items : (Items){&wanted, 1};
    Text text;
    bool is_searched = searched_part(call, &text);

    for (size_t index = 0; index < affixes.count; index++) {
        const Value *affix = affixes.data[index];

        if (affix->kind != VALUE_STRING) {
            return wrong_type(call->jinja, call->builtin->name, affix);
        }
        if (spend(call->jinja, STEP_COST + affix->text.size) && is_searched &&
            has_affix(text, affix->text, (Side)call->builtin->variant)) {
            return make_boolean(true);
        }
    }
    return make_boolean(false);
}

static const Value *run_find(const Invocation *call)
{
    Text whole = subject_text(call);
    Text wanted = string_argument(call, 0, "");
    Text text;
    const char *found = searched_part(call, &text)
                            ? find_text(call->jinja, text, wanted, (Side)call->builtin->variant)
                            : NULL;

    if (found == NULL || !is_running(call->jinja)) {
        return make_integer(call->jinja, -1);
    }
    whole.size = (size_t)(found - whole.data);
    return make_integer(call->jinja, (int64_t)count_characters(whole));
}

static const Value *run_index(const Invocation *call)
{
    const Value *index = run_find(call);

    return index->integer >= 0
               ? index
               : fail(call->jinja, "'%s' does not find the text", call->builtin->name);
}

static const Value *run_count(const Invocation *call)
{
    Jinja *jinja = call->jinja;
    Text wanted = string_argument(call, 0, "");
    Text text;
    int64_t count = 0;

    if (!searched_part(call, &text) || !spend(jinja, text.size)) {
        return make_integer(jinja, 0);
    }
    if (wanted.size == 0) {
        return make_integer(jinja, (int64_t)count_characters(text) + 1);
    }

    for (const char *found = NULL;
         spend(jinja, STEP_COST) && (found = find_text(jinja, text, wanted, SIDE_START)) != NULL;
         count++) {
        text = text_after(text, (size_t)(found - text.data) + wanted.size);
    }
    return make_integer(jinja, count);
}

typedef enum {
    CLASS_ALPHA,
    CLASS_ALNUM,
    CLASS_DECIMAL,
    CLASS_DIGIT,
    CLASS_NUMERIC,
    CLASS_SPACE,
    CLASS_ASCII,
    CLASS_PRINTABLE,
} CharacterClass;

static bool is_in_class(const Invocation *call, int32_t character)
{
    CharacterClass wanted = (CharacterClass)call->builtin->variant;
    utf8proc_category_t category = utf8proc_category(character);
    bool is_letter = category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
    bool is_numeral = category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO;

    /* '²' is a digit and '½' is not; '五' is numeric. The categories do not tell them apart. */
    if ((wanted == CLASS_DIGIT && category == UTF8PROC_CATEGORY_NO) ||
        (wanted == CLASS_NUMERIC && category == UTF8PROC_CATEGORY_LO)) {
        refuse(call->jinja, "'%s' for U+%04X", call->builtin->name, (unsigned)character);
    }

    switch (wanted) {
    case CLASS_ALPHA:
        return is_letter;
    case CLASS_ALNUM:
        return is_letter || is_numeral;
    case CLASS_NUMERIC:
        return is_numeral;
    case CLASS_SPACE:
        return is_space(character);
    case CLASS_ASCII:
        return character < 0x80;
    case CLASS_PRINTABLE:
        return is_printable(character);
    default:
        return category == UTF8PROC_CATEGORY_ND;
    }
}

static const Value *run_is_class(const Invocation *call)
{
    Text text = call->subject->text;
    bool holds = text.size > 0 || call->builtin->variant == CLASS_ASCII ||
                 call->builtin->variant == CLASS_PRINTABLE;

    while (holds && text.size > 0 && spend(call->jinja, CHARACTER_COST)) {
        holds = is_in_class(call, take_first(&text));
    }
    return make_boolean(holds);
}

/*
 * Whether the string has letters, all in the wanted case. In a title, only initials are capitals.
 */
static const Value *run_is_case(const Invocation *call)
{
    LetterCase wanted = (LetterCase)call->builtin->variant;
    bool has_letters = false;
    bool is_in_word = false;

    for (Text text = call->subject->text; text.size > 0 && spend(call->jinja, CHARACTER_COST);) {
        int32_t character = take_first(&text);
        bool fits = wanted == CASE_UPPER   ? is_uppercase(character)
                    : wanted == CASE_LOWER ? is_lowercase(character)
                                           : is_lowercase(character) == is_in_word;

        is_in_word = is_cased(character);
        has_letters |= is_in_word;
        if (is_in_word && !fits) {
            return make_boolean(false);
        }
    }
    return make_boolean(has_letters);
}

const Builtin string_questions[] = {
    {"startswith", run_affix, {"prefix", "start", "end"}, 1, POSITIONAL, SIDE_START},
    {"endswith", run_affix, {"suffix", "start", "end"}, 1, POSITIONAL, SIDE_END},
    {"find", run_find, {"sub", "start", "end"}, 1, POSITIONAL, SIDE_START},
    {"rfind", run_find, {"sub", "start", "end"}, 1, POSITIONAL, SIDE_END},
    {"index", run_index, {"sub", "start", "end"}, 1, POSITIONAL, SIDE_START},
    {"rindex", run_index, {"sub", "start", "end"}, 1, POSITIONAL, SIDE_END},
    {"count", run_count, {"sub", "start", "end"}, 1, POSITIONAL},
    {"isalpha", run_is_class, .variant = CLASS_ALPHA},
    {"isalnum", run_is_class, .variant = CLASS_ALNUM},
    {"isdecimal", run_is_class, .variant = CLASS_DECIMAL},
    {"isdigit", run_is_class, .variant = CLASS_DIGIT},
    {"isnumeric", run_is_class, .variant = CLASS_NUMERIC},
    {"isspace", run_is_class, .variant = CLASS_SPACE},
    {"isascii", run_is_class, .variant = CLASS_ASCII},
    {"isprintable", run_is_class, .variant = CLASS_PRINTABLE},
    {"islower", run_is_case, .variant = CASE_LOWER},
    {"isupper", run_is_case, .variant = CASE_UPPER},
    {"istitle", run_is_case, .variant = CASE_TITLE},
    {0},
};
