#include "worker/text/output/phrase.h"

#include <string.h>

#include "common/sizes.h"
#include "worker/text/output/markers.h"

#define TYPE_MEMBER "\"type\"" JSON_COLON "\"function\""
#define ID_MEMBER "\"id\"" JSON_COLON "\"" ANY_ID "\""

/* The wildcards are in the order of their bytes, from ANY_SPACES on. */
static const Wildcard wildcards[] = {
    {" \n\r\t", 0, MAX_WHITESPACE},
    {"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_-.:", 1, 64},
    {.choices = {"\"arguments\"", "\"parameters\""}},
    {.choices = {TYPE_MEMBER JSON_COMMA ID_MEMBER, ID_MEMBER JSON_COMMA TYPE_MEMBER, TYPE_MEMBER,
                 ID_MEMBER}},
    {.choices = {ANY_EXTRAS JSON_COMMA, ""}},
    {.choices = {JSON_COMMA ANY_EXTRAS, ""}},
};

typedef enum {
    ABSENT,
    BEGUN, /* The text ends within the phrase. */
    PRESENT,
} Presence;

const Wildcard *wildcard_of(char byte)
{
    size_t index = (size_t)((uint8_t)byte - ANY_SPACES[0]);

    return index < COUNT_OF(wildcards) ? &wildcards[index] : NULL;
}

size_t wildcard_choice_count(const Wildcard *wildcard)
{
    size_t count = 0;

    while (count < MAX_WILDCARD_CHOICES && wildcard->choices[count] != NULL) {
        count++;
    }
    return count;
}

size_t phrase_fixed_size(const char *phrase)
{
    size_t size = 0;

    while (phrase[size] != '\0' && phrase[size] != ANY_TOOL_NAME[0] &&
           wildcard_of(phrase[size]) == NULL) {
        size++;
    }
    return size;
}

static bool is_among(char byte, const char *bytes)
{
    return byte != '\0' && strchr(bytes, byte) != NULL;
}

/* Each of the match functions takes what it has matched off the text. */
/* NOLINTBEGIN(misc-no-recursion): wildcards nest three deep. */
static Presence match(Text *text, const char *phrase, Text names);

static Presence match_fixed(Text *text, Text wanted)
{
    if (text_starts_with(*text, wanted)) {
        *text = text_after(*text, wanted.size);
        return PRESENT;
    }
    return text_starts_with(wanted, *text) ? BEGUN : ABSENT;
}

static Presence match_run(Text *text, const Wildcard *run)
{
    size_t size = 0;

    while (size < smaller(run->most, text->size) && is_among(text->data[size], run->bytes)) {
        size++;
    }
    *text = text_after(*text, size);
    return text->size == 0 ? BEGUN : size >= run->least ? PRESENT : ABSENT;
}

static Presence match_choice(Text *text, const Wildcard *wildcard)
{
    for (size_t index = 0; index < wildcard_choice_count(wildcard); index++) {
        Text rest = *text;
        Presence presence = match(&rest, wildcard->choices[index], (Text){0});

        if (presence != ABSENT) {
            *text = rest;
            return presence;
        }
    }
    return ABSENT;
}

/* One name may start with another, so each is tried with the rest of the phrase. */
static Presence match_name(Text *text, const char *then, Text names)
{
    Presence best = ABSENT;

    while (names.size > 0) {
        Text name = text_of(names.data);
        Text rest = *text;
        Presence presence = match_fixed(&rest, name);

        presence = presence == PRESENT ? match(&rest, then, (Text){0}) : presence;
        if (presence == PRESENT) {
            *text = rest;
            return PRESENT;
        }
        best = presence == BEGUN ? BEGUN : best;
        names = text_after(names, name.size + 1);
    }
    return best;
}

static Presence match(Text *text, const char *phrase, Text names)
{
    Presence presence = PRESENT;

    while (presence == PRESENT && *phrase != '\0') {
        const Wildcard *wildcard = wildcard_of(*phrase);

        if (*phrase == ANY_TOOL_NAME[0]) {
            return match_name(text, phrase + 1, names);
        }
        if (wildcard != NULL) {
            presence =
                wildcard->bytes != NULL ? match_run(text, wildcard) : match_choice(text, wildcard);
            phrase++;
        } else {
            Text fixed = {phrase, phrase_fixed_size(phrase)};

            presence = match_fixed(text, fixed);
            phrase += fixed.size;
        }
    }
    return presence;
}
/* NOLINTEND(misc-no-recursion) */

static bool look(Cursor *cursor, const char *phrase, Text names, Text *rest)
{
    *rest = cursor->rest;
    Presence presence = match(rest, phrase, names);

    cursor->must_wait |= presence == BEGUN && !cursor->is_last;
    return presence == PRESENT;
}

bool cursor_is_at(Cursor *cursor, const char *phrase, Text names)
{
    return look(cursor, phrase, names, &(Text){0});
}

bool cursor_take(Cursor *cursor, const char *phrase)
{
    Text rest;
    bool is_present = look(cursor, phrase, (Text){0}, &rest);

    cursor->rest = is_present ? rest : cursor->rest;
    return is_present;
}

char cursor_take_byte(Cursor *cursor)
{
    char byte = cursor->rest.data[0];

    cursor->rest = text_after(cursor->rest, 1);
    return byte;
}

Text cursor_take_run(Cursor *cursor, const char *stops)
{
    Text run = {cursor->rest.data, 1};

    while (run.size < cursor->rest.size && !is_among(run.data[run.size], stops)) {
        run.size++;
    }
    cursor->rest = text_after(cursor->rest, run.size);
    return run;
}
