/* The filters that give text. Most print their subject first, so they take any value. */
#include <string.h>
#include <utf8proc.h>

#include "common/characters.h"
#include "worker/text/jinja/builtins/tables.h"
#include "worker/text/jinja/interpolation.h"
#include "worker/text/jinja/letter_case.h"
#include "worker/text/jinja/printing.h"

static const Value *run_string(const Invocation *call)
{
    return as_string(call->jinja, call->subject);
}

static const Value *run_safe(const Invocation *call)
{
    return make_markup(call->jinja, as_text(call->jinja, call->subject));
}

static const Value *run_escape(const Invocation *call)
{
    return as_escaped(call->jinja, call->subject);
}

static const Value *run_forceescape(const Invocation *call)
{
    return as_escaped(call->jinja, make_string(call->jinja, subject_text(call)));
}

static const Value *run_replace(const Invocation *call)
{
    Jinja *jinja = call->jinja;

    return replace_text(jinja, subject_text(call), as_text(jinja, call->arguments[0]),
                        as_text(jinja, call->arguments[1]),
                        is_given(call, 2) ? integer_argument(call, 2, -1) : -1);
}

static const Value *run_center(const Invocation *call)
{
    return pad_text(call->jinja, subject_text(call), integer_argument(call, 0, 80), text_of(" "),
                    SIDE_BOTH);
}

static const Value *run_format(const Invocation *call)
{
    Jinja *jinja = call->jinja;
    const Arguments *all = &call->all;

    if (all->keywords.keys.count > 0 && all->positional.count > 0) {
        return fail(jinja, "'format' takes arguments either with names or without");
    }
    return interpolate_percent(jinja, as_string(jinja, call->subject),
                               all->keywords.keys.count > 0
                                   ? make_mapping(jinja, VALUE_MAPPING, all->keywords)
                                   : make_sequence(jinja, VALUE_TUPLE, all->positional));
}

static bool separates_words(int32_t character)
{
    return is_space(character) ||
           (character > 0 && character < 0x80 && strchr("-({[<", character) != NULL);
}

/* Removes the characters at the start for which `is_member` says `wanted`, and gives them. */
static Text take_while(Text *text, bool (*is_member)(int32_t character), bool wanted)
{
    const char *start = text->data;

    for (Text rest = *text; rest.size > 0 && is_member(take_first(&rest)) == wanted;) {
        *text = rest;
    }
    return (Text){start, (size_t)(text->data - start)};
}

/* Jinja's `title` splits words differently from str.title: "it's" becomes "It's". */
static const Value *run_title(const Invocation *call)
{
    Jinja *jinja = call->jinja;
    Text rest = subject_text(call);
    Writing result = {0};

    spend_each(jinja, rest.size, CHARACTER_COST);
    while (rest.size > 0 && is_running(jinja)) {
        append_text(jinja, &result, take_while(&rest, separates_words, true));

        Text word = take_while(&rest, separates_words, false);
        const Value *initial = change_case(jinja, first_characters(word, 1), CASE_UPPER);
        const Value *others = change_case(jinja, skip_characters(word, 1), CASE_LOWER);
        append_text(jinja, &result, as_text(jinja, initial));
        append_text(jinja, &result, as_text(jinja, others));
    }
    return finish_string(jinja, &result);
}

static bool is_word_character(int32_t character)
{
    char class_letter = utf8proc_category_string(character)[0];

    return character == '_' || class_letter == 'L' || class_letter == 'N';
}

static const Value *run_wordcount(const Invocation *call)
{
    Text rest = subject_text(call);
    int64_t count = 0;

    spend_each(call->jinja, rest.size, CHARACTER_COST);
    while (rest.size > 0 && is_running(call->jinja)) {
        take_while(&rest, is_word_character, false);
        count += take_while(&rest, is_word_character, true).size > 0;
    }
    return make_integer(call->jinja, count);
}

/* Reads an indent, which is a string or a number of spaces. */
static Text indent_argument(const Invocation *call, size_t index, int64_t fallback)
{
    if (argument_or(call, index, NONE)->kind == VALUE_STRING) {
        return string_argument(call, index, "");
    }

    int64_t width = integer_argument(call, index, fallback);
    return as_text(call->jinja, pad_text(call->jinja, text_of(""), width, text_of(" "), SIDE_END));
}

static const Value *run_indent(const Invocation *call)
{
    Jinja *jinja = call->jinja;
    Text indent = indent_argument(call, 0, 4);
    Writing result = {0};

    if (call->subject->kind != VALUE_STRING) {
        return wrong_type(jinja, "indent", call->subject);
    }
    if (argument_or(call, 0, NONE)->is_markup) {
        return refuse(jinja, "an indent that is marked as safe");
    }

    /* The added line feed makes an empty last line count. */
    Text rest = as_text(jinja, extend_string(jinja, call->subject, text_of("\n")));
    spend_each(jinja, rest.size, CHARACTER_COST);

    for (bool is_first = true; rest.size > 0 && is_running(jinja); is_first = false) {
        Text line = take_line(&rest, false);

        append_string(jinja, &result, is_first ? "" : "\n");
        if (is_first ? flag_argument(call, 1) : line.size > 0 || flag_argument(call, 2)) {
            append_text(jinja, &result, indent);
        }
        append_text(jinja, &result, line);
    }
    return finish_string(jinja, &result);
}

static const Value *run_truncate(const Invocation *call)
{
    Jinja *jinja = call->jinja;
    int64_t length = integer_argument(call, 0, 255);
    Text end = string_argument(call, 2, "...");
    int64_t end_length = (int64_t)count_characters(end);
    int64_t leeway = is_given(call, 3) ? integer_argument(call, 3, 0) : 5;

    if (length < end_length || leeway < 0) {
        return fail(jinja, "'truncate' has no room for its end, or a negative leeway");
    }
    if (call->subject->kind != VALUE_STRING && call->subject->kind != VALUE_UNDEFINED) {
        return refuse(jinja, "'truncate' on %s", describe_kind(call->subject));
    }

    Text text = subject_text(call);
    if ((int64_t)count_characters(text) - length <= leeway) {
        return call->subject;
    }

    text = first_characters(text, (size_t)(length - end_length));
    const char *space = flag_argument(call, 1) ? NULL : memrchr(text.data, ' ', text.size);
    text.size = space != NULL ? (size_t)(space - text.data) : text.size;
    return extend_string(jinja, as_string(jinja, make_string(jinja, text)), end);
}

/* transformers replaces Jinja's `tojson` with json.dumps, which escapes no HTML. */
static const Value *run_tojson(const Invocation *call)
{
    Jinja *jinja = call->jinja;
    JsonStyle style = {
        .is_ascii = flag_argument(call, 0),
        .has_lines = is_given(call, 1),
        .item_separator = text_of(is_given(call, 1) ? "," : ", "),
        .key_separator = text_of(": "),
        .sorts_keys = flag_argument(call, 3),
    };

    /* json.dumps does not look at the indent of a lone string. */
    if (style.has_lines && call->subject->kind != VALUE_STRING) {
        style.indent = indent_argument(call, 1, 0);
    }

    if (is_given(call, 2)) {
        Items separators = as_items(jinja, call->arguments[2]);

        if (separators.count != 2 || separators.data[0]->kind != VALUE_STRING ||
            separators.data[1]->kind != VALUE_STRING) {
            return fail(jinja, "the separators of 'tojson' must be two strings");
        }
        style.item_separator = separators.data[0]->text;
        style.key_separator = separators.data[1]->text;
    }
    return as_json(jinja, call->subject, &style);
}

const Builtin text_filters[] = {
    {"string", run_string},
    {"tojson", run_tojson, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"trim", run_strip, {"chars"}, 0, KEEPS_MARKUP, SIDE_BOTH},
    {"replace", run_replace, {"old", "new", "count"}, 2},
    {"upper", run_change_case, .traits = KEEPS_MARKUP, .variant = CASE_UPPER},
    {"lower", run_change_case, .traits = KEEPS_MARKUP, .variant = CASE_LOWER},
    {"capitalize", run_change_case, .traits = KEEPS_MARKUP, .variant = CASE_CAPITALIZED},
    {"title", run_title},
    {"indent", run_indent, {"width", "first", "blank"}, 0, KEEPS_MARKUP},
    {"center", run_center, {"width"}, 0, KEEPS_MARKUP},
    {"truncate", run_truncate, {"length", "killwords", "end", "leeway"}, 0, ESCAPES},
    {"format", run_format, .traits = VARIADIC},
    {"wordcount", run_wordcount},
    {"safe", run_safe},
    {"escape", run_escape},
    {"e", run_escape},
    {"forceescape", run_forceescape},
    {0},
};
