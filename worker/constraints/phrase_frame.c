#include "worker/constraints/phrase_frame.h"

#include <ctype.h>
#include <stdio.h>

enum {
    /* A regular expression is limited to 16 KiB, of which the tools' names may take this much. */
    MAX_NAMES_SIZE = 12 * 1024
};

/* A regular expression that is being written. */
typedef struct {
    Workspace *workspace;
    const ReplySyntax *syntax; /* The syntax supplies the tools' names, if a phrase needs them. */
    /* When this is false, runs of bytes have no bounds, which keeps a search's automaton small. */
    bool is_exact;
    LIST(char) text;
} Pattern;

static void add_source(Pattern *pattern, const char *source)
{
    for (; *source != '\0'; source++) {
        LIST_PUSH(pattern->workspace, pattern->text, *source);
    }
}

static void add_literal(Pattern *pattern, Text text)
{
    for (size_t index = 0; index < text.size; index++) {
        uint8_t byte = (uint8_t)text.data[index];
        char source[8];

        snprintf(source, sizeof source,
                 byte >= 0x80 || isalnum(byte) || byte == '_' ? "%c" : "\\x%02x", byte);
        add_source(pattern, source);
    }
}

static void add_run(Pattern *pattern, const Wildcard *run)
{
    char bounds[48];

    snprintf(bounds, sizeof bounds, "]{%zu,%zu}", run->least, run->most);
    add_source(pattern, "[");
    add_literal(pattern, text_of(run->bytes));
    add_source(pattern, pattern->is_exact ? bounds : "]*");
}

/* Adds a choice among the tools' names. If those are too long in all, any name matches instead. */
static void add_names(Pattern *pattern)
{
    const ReplySyntax *syntax = pattern->syntax;
    size_t start = pattern->text.count;

    for (const char *name = NULL; (name = reply_syntax_next_name(syntax, name)) != NULL;) {
        add_source(pattern, name == syntax->names.data ? "(?:" : "|");
        add_literal(pattern, text_of(name));
    }
    add_source(pattern, ")");

    if (pattern->text.count - start > MAX_NAMES_SIZE) {
        pattern->text.count = start;
        add_source(pattern, "[^\"\\n]+");
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): wildcards nest three deep. */
static void add_phrase(Pattern *pattern, const char *phrase)
{
    for (; *phrase != '\0'; phrase++) {
        const Wildcard *wildcard = wildcard_of(*phrase);

        if (*phrase == ANY_TOOL_NAME[0]) {
            add_names(pattern);
        } else if (wildcard == NULL) {
            add_literal(pattern, (Text){phrase, 1});
        } else if (wildcard->bytes != NULL) {
            add_run(pattern, wildcard);
        } else {
            for (size_t index = 0; index < wildcard_choice_count(wildcard); index++) {
                add_source(pattern, index == 0 ? "(?:" : "|");
                add_phrase(pattern, wildcard->choices[index]);
            }
            add_source(pattern, ")");
        }
    }
}

static Text source_of(const Pattern *pattern)
{
    return pattern->text.count > 0 ? (Text){pattern->text.items, pattern->text.count} : text_of("");
}

const Frame *frame_of_plain_phrase(Workspace *workspace, const char *phrase)
{
    Pattern pattern = {workspace, .is_exact = true};

    add_phrase(&pattern, phrase);
    return frame_constant_pattern(workspace, source_of(&pattern));
}

const Frame *frame_of_phrase(Workspace *workspace, const char *phrase)
{
    const Frame *parts[sizeof(Phrase)];
    size_t count = 0;

    while (*phrase != '\0') {
        size_t size = phrase_fixed_size(phrase);

        parts[count++] =
            size > 0 ? frame_text(workspace, (Text){phrase, size}) : frame_spaces(workspace);
        phrase += larger(size, 1);
    }
    return frame_sequence(workspace, parts, count);
}

const Frame *frame_of_text_without(Workspace *workspace, const ReplySyntax *syntax,
                                   const TextStop *stops, size_t count)
{
    Pattern pattern = {workspace, syntax};

    for (size_t index = 0; index < count; index++) {
        /* Free text has no special tokens, so a phrase that starts with one need not stop it. */
        if (stops[index].phrase->text[0] != MARKER_ESCAPE) {
            add_source(&pattern, pattern.text.count > 0 ? "|" : "");
            add_source(&pattern, stops[index].is_only_at_start ? "^[ \\n\\r\\t]*" : "");
            add_phrase(&pattern, stops[index].phrase->text);
        }
    }
    return frame_free_text(workspace, source_of(&pattern));
}
