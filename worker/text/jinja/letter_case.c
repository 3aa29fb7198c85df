/* utf8proc maps one character to one. Unicode's special casings are derived from case folding. */
#include "worker/text/jinja/letter_case.h"

#include <utf8proc.h>

#include "common/characters.h"

enum {
    SHARP_S = 0xDF,
    DOTTED_CAPITAL_I = 0x130,
    COMBINING_DOT = 0x307,
    COMBINING_IOTA = 0x345,
    CAPITAL_SIGMA = 0x3A3,
    IOTA = 0x3B9,
    FINAL_SIGMA = 0x3C2,

    /* A change of case turns a character into at most three, and at most triples its UTF-8. */
    MAX_EXPANSION = 3,
};

typedef struct {
    int32_t characters[MAX_EXPANSION];
    size_t count;
} Spelling;

typedef struct {
    int32_t first;
    int32_t last;
} CharacterRange;

/* Unicode's Other_Lowercase and Other_Uppercase, and what Case_Ignorable adds to its categories. */
static const CharacterRange other_lowercase[] = {
    {0xAA, 0xAA},       {0xBA, 0xBA},       {0x2B0, 0x2B8},     {0x2C0, 0x2C1},
    {0x2E0, 0x2E4},     {0x345, 0x345},     {0x37A, 0x37A},     {0x1D2C, 0x1D6A},
    {0x1D78, 0x1D78},   {0x1D9B, 0x1DBF},   {0x2071, 0x2071},   {0x207F, 0x207F},
    {0x2090, 0x209C},   {0x2170, 0x217F},   {0x24D0, 0x24E9},   {0x2C7C, 0x2C7D},
    {0xA69C, 0xA69D},   {0xA770, 0xA770},   {0xA7F8, 0xA7F9},   {0xAB5C, 0xAB5F},
    {0x10780, 0x10780}, {0x10783, 0x107B0}, {0x107B2, 0x107BA}, {0},
};
static const CharacterRange other_uppercase[] = {
    {0x2160, 0x216F},   {0x24B6, 0x24CF},   {0x1F130, 0x1F149},
    {0x1F150, 0x1F169}, {0x1F170, 0x1F189}, {0},
};
static const CharacterRange inside_words[] = {
    {'\'', '\''},
    {'.', '.'},
    {':', ':'},
    {0xB7, 0xB7},
    {0x387, 0x387},
    {0x55F, 0x55F},
    {0x5F4, 0x5F4},
    {0x2018, 0x2019},
    {0x2024, 0x2024},
    {0x2027, 0x2027},
    {0xFE13, 0xFE13},
    {0xFE52, 0xFE52},
    {0xFE55, 0xFE55},
    {0xFF07, 0xFF07},
    {0xFF0E, 0xFF0E},
    {0xFF1A, 0xFF1A},
    {0},
};

static bool is_in_spans(int32_t character, const CharacterRange *span)
{
    for (; span->first != 0 && span->first <= character; span++) {
        if (character <= span->last) {
            return true;
        }
    }
    return false;
}

bool is_lowercase(int32_t character)
{
    return utf8proc_category(character) == UTF8PROC_CATEGORY_LL ||
           is_in_spans(character, other_lowercase);
}

bool is_uppercase(int32_t character)
{
    return utf8proc_category(character) == UTF8PROC_CATEGORY_LU ||
           is_in_spans(character, other_uppercase);
}

bool is_cased(int32_t character)
{
    return is_lowercase(character) || is_uppercase(character) ||
           utf8proc_category(character) == UTF8PROC_CATEGORY_LT;
}

static bool is_case_ignorable(int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);

    return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
           category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
           category == UTF8PROC_CATEGORY_SK || is_in_spans(character, inside_words);
}

/* Whether the first character that is not case-ignorable, as `take` reads the text, is cased. */
static bool meets_letter(Text text, int32_t (*take)(Text *text))
{
    while (text.size > 0) {
        int32_t character = take(&text);

        if (!is_case_ignorable(character)) {
            return is_cased(character);
        }
    }
    return false;
}

static Spelling to_folded(int32_t character)
{
    Spelling folded = {0};

    folded.count = (size_t)utf8proc_decompose_char(character, folded.characters, MAX_EXPANSION,
                                                   UTF8PROC_CASEFOLD, NULL);
    return folded;
}

static Spelling to_lower(int32_t character, Text before, Text after)
{
    if (character == DOTTED_CAPITAL_I) {
        return (Spelling){{'i', COMBINING_DOT}, 2};
    }
    if (character == CAPITAL_SIGMA && meets_letter(before, take_last) &&
        !meets_letter(after, take_first)) {
        return (Spelling){{FINAL_SIGMA}, 1};
    }
    return (Spelling){{utf8proc_tolower(character)}, 1};
}

static Spelling to_upper(int32_t character)
{
    Spelling spelling = to_folded(character);

    if (spelling.count == 1 || is_uppercase(character)) {
        return (Spelling){{utf8proc_toupper(character)}, 1};
    }
    for (size_t index = 0; index < spelling.count; index++) {
        spelling.characters[index] = utf8proc_toupper(spelling.characters[index]);
    }
    return spelling;
}

static Spelling to_title(int32_t character)
{
    Spelling spelling = to_folded(character);
    int32_t title = utf8proc_totitle(character);

    if (spelling.count == 1 || !is_lowercase(character) ||
        (title != character && character != SHARP_S)) {
        return (Spelling){{title}, 1};
    }

    /* 'ŉ' starts with an apostrophe, and 'ᾲ' keeps its iota below the letter. */
    int32_t *initial = &spelling.characters[is_cased(spelling.characters[0]) ? 0 : 1];
    int32_t *last = &spelling.characters[spelling.count - 1];
    *initial = utf8proc_totitle(*initial);
    *last = *last == IOTA ? COMBINING_IOTA : *last;
    return spelling;
}

static Spelling respell(int32_t character, Text before, Text after, LetterCase wanted)
{
    Text previous = before;

    switch (wanted) {
    case CASE_UPPER:
        return to_upper(character);
    case CASE_FOLDED:
        return to_folded(character);
    case CASE_SWAPPED:
        return is_uppercase(character)   ? to_lower(character, before, after)
               : is_lowercase(character) ? to_upper(character)
                                         : (Spelling){{character}, 1};
    case CASE_CAPITALIZED:
        return before.size == 0 ? to_title(character) : to_lower(character, before, after);
    case CASE_TITLE:
        return before.size > 0 && is_cased(take_last(&previous))
                   ? to_lower(character, before, after)
                   : to_title(character);
    default:
        return to_lower(character, before, after);
    }
}

/* Writes the characters of `run`, which is a part of `text`, and gives their size. */
static size_t respell_run(Text text, Text run, LetterCase wanted, char *changed)
{
    size_t size = 0;

    for (Text rest = text_after(text, (size_t)(run.data - text.data));
         rest.data < run.data + run.size;) {
        Text before = {text.data, text.size - rest.size};
        int32_t character = take_first(&rest);
        Spelling spelling = respell(character, before, rest, wanted);

        for (size_t index = 0; index < spelling.count; index++) {
            size +=
                (size_t)utf8proc_encode_char(spelling.characters[index], (uint8_t *)changed + size);
        }
    }
    return size;
}

const Value *change_case(Jinja *jinja, Text text, LetterCase wanted)
{
    char *changed = reserve(jinja, MAX_EXPANSION * text.size);
    bool is_trusted = false;
    size_t size = 0;

    if (changed == NULL || !spend_each(jinja, text.size, CHARACTER_COST)) {
        return UNDEFINED;
    }

    for (Text rest = text; rest.size > 0;) {
        Text run = take_run(jinja, &rest, &is_trusted);
        size_t run_size = respell_run(text, run, wanted, changed + size);

        trust_text(jinja, (Text){changed + size, is_trusted ? run_size : 0});
        size += run_size;
    }
    return make_string(jinja, (Text){changed, size});
}
