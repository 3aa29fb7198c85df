/* The methods of strings that make new strings. */
#include <string.h>

#include "common/characters.h"
#include "worker/text/jinja/builtins/tables.h"
#include "worker/text/jinja/interpolation.h"
#include "worker/text/jinja/letter_case.h"
#include "worker/text/jinja/printing.h"

static Side side_of(const Invocation *call)
{
    return (Side)call->builtin->variant;
}

const Value *run_strip(const Invocation *call)
{
    Text whole = as_text(call->jinja, call->subject);
    Text characters = is_given(call, 0) ? string_argument(call, 0, "") : text_of("");
    const Text *set = is_given(call, 0) ? &characters : NULL;

    /* Each stripped character is looked up in the set, which may be long. */
    if (!spend_each(call->jinja, whole.size, characters.size / 32)) {
        return UNDEFINED;
    }

    Text text = (side_of(call) & SIDE_START) != 0 ? strip_start(whole, set) : whole;
    text = (side_of(call) & SIDE_END) != 0 ? strip_end(text, set) : text;
    spend_each(call->jinja, whole.size - text.size, CHARACTER_COST);
    return make_string(call->jinja, text);
}

const Value *run_change_case(const Invocation *call)
{
    return change_case(call->jinja, subject_text(call), (LetterCase)call->builtin->variant);
}

/* Removes a piece and its separator from that side of `rest`; false if there is no separator. */
static bool cut_at(Jinja *jinja, Text *rest, Text separator, Side side, Text *piece)
{
    const char *found = find_text(jinja, *rest, separator, side);

    if (found == NULL) {
        return false;
    }

    Text before = {rest->data, (size_t)(found - rest->data)};
    Text after = text_after(*rest, before.size + separator.size);
    *piece = side == SIDE_START ? before : after;
    *rest = side == SIDE_START ? after : before;
    return true;
}

static Text strip_side(Text text, Side side)
{
    return side == SIDE_START ? strip_start(text, NULL) : strip_end(text, NULL);
}

/* Like cut_at, with white space as the separator. `rest` must be stripped on that side. */
static bool cut_at_space(Text *rest, Side side, Text *piece)
{
    int32_t (*take)(Text * text) = side == SIDE_START ? take_first : take_last;
    Text remainder = *rest;

    for (Text next = remainder; next.size > 0 && !is_space(take(&next));) {
        remainder = next;
    }
    *piece = side == SIDE_START ? (Text){rest->data, rest->size - remainder.size}
                                : text_after(*rest, remainder.size);
    *rest = strip_side(remainder, side);
    return piece->size > 0;
}

static Text separator_argument(const Invocation *call)
{
    Text separator = string_argument(call, 0, " ");

    if (separator.size == 0) {
        fail(call->jinja, "the separator of '%s' is empty", call->builtin->name);
    }
    return separator;
}

static const Value *run_split(const Invocation *call)
{
    Jinja *jinja = call->jinja;
    Side side = side_of(call);
    bool by_space = !is_given(call, 0);
    Text separator = by_space ? text_of(" ") : separator_argument(call);
    Text rest = subject_text(call);
    Items pieces = {0};
    Text piece;

    if (by_space && spend_each(jinja, rest.size, CHARACTER_COST)) {
        rest = strip_side(rest, side);
    }

    /* A negative count becomes a huge one. */
    for (uint64_t left = (uint64_t)integer_argument(call, 1, -1);
         left > 0 && is_running(jinja) &&
         (by_space ? cut_at_space(&rest, side, &piece)
                   : cut_at(jinja, &rest, separator, side, &piece));
         left--) {
        append_item(jinja, &pieces, make_string(jinja, piece));
    }

    if (!by_space || rest.size > 0) {
        append_item(jinja, &pieces, make_string(jinja, rest));
    }
    return make_sequence(jinja, VALUE_LIST,
                         side == SIDE_END ? reverse_items(jinja, pieces) : pieces);
}

static const Value *run_partition(const Invocation *call)
{
    Jinja *jinja = call->jinja;
    Side side = side_of(call);
    Text separator = separator_argument(call);
    Text rest = subject_text(call);
    Text piece = rest;
    Items parts = {0};

    if (!cut_at(jinja, &rest, separator, side, &piece)) {
        separator = rest = text_of("");
    }
    append_item(jinja, &parts, make_string(jinja, side == SIDE_START ? piece : rest));
    append_item(jinja, &parts, make_string(jinja, separator));
    append_item(jinja, &parts, make_string(jinja, side == SIDE_START ? rest : piece));
    return make_sequence(jinja, VALUE_TUPLE, parts);
}

static const Value *run_splitlines(const Invocation *call)
{
    Jinja *jinja = call->jinja;
    Text rest = subject_text(call);
    bool keeps_ends = integer_argument(call, 0, 0) != 0;
    Items lines = {0};

    spend_each(jinja, rest.size, CHARACTER_COST);
    while (rest.size > 0 && is_running(jinja)) {
        append_item(jinja, &lines, make_string(jinja, take_line(&rest, keeps_ends)));
    }
    return make_sequence(jinja, VALUE_LIST, lines);
}

const Value *replace_text(Jinja *jinja, Text text, Text old, Text new, int64_t count)
{
    Writing result = {0};
    Text piece = text_of("");

    for (uint64_t done = 0; done < (uint64_t)count && spend(jinja, STEP_COST); done++) {
        /* An empty string is found at the start, and after each character. */
        if (old.size == 0 && done > 0 && text.size > 0) {
            piece = first_characters(text, 1);
            text = text_after(text, piece.size);
        } else if (old.size == 0 ? done > 0 : !cut_at(jinja, &text, old, SIDE_START, &piece)) {
            break;
        }
        append_text(jinja, &result, piece);
        append_text(jinja, &result, new);
    }
    append_text(jinja, &result, text);
    return finish_string(jinja, &result);
}

static const Value *run_replace(const Invocation *call)
{
    return replace_text(call->jinja, subject_text(call), string_argument(call, 0, ""),
                        string_argument(call, 1, ""), integer_argument(call, 2, -1));
}

static const Value *run_remove_affix(const Invocation *call)
{
    Text text = call->subject->text;
    Text affix = string_argument(call, 0, "");

    if (has_affix(text, affix, side_of(call))) {
        text.data += side_of(call) == SIDE_START ? affix.size : 0;
        text.size -= affix.size;
    }
    return make_string(call->jinja, text);
}

static const Value *run_join(const Invocation *call)
{
    Jinja *jinja = call->jinja;
    Items items = as_items(jinja, call->arguments[0]);
    Writing joined = {0};

    for (size_t index = 0; index < items.count && spend(jinja, STEP_COST); index++) {
        const Value *item = items.data[index];

        if (item->kind != VALUE_STRING) {
            wrong_type(jinja, "join", item);
        }
        append_text(jinja, &joined, index > 0 ? call->subject->text : text_of(""));
        append_text(jinja, &joined, as_text(jinja, item));
    }
    return finish_string(jinja, &joined);
}

static const Value *run_format(const Invocation *call)
{
    return interpolate_braces(call->jinja, call->subject, call->all.positional,
                              &call->all.keywords);
}

/* `side` is where the fill goes. */
const Value *pad_text(Jinja *jinja, Text text, int64_t width, Text fill, Side side)
{
    int64_t length = (int64_t)count_characters(text);
    int64_t gap = width > length ? width - length : 0;
    Writing padded = {0};

    /* As in Python, centring puts an odd leftover at the start only if the width is odd. */
    int64_t before = side == SIDE_START ? gap : side == SIDE_END ? 0 : gap / 2 + (gap & width & 1);

    append_repeated(jinja, &padded, fill, before);
    append_text(jinja, &padded, text);
    append_repeated(jinja, &padded, fill, gap - before);
    return finish_string(jinja, &padded);
}

static const Value *run_pad(const Invocation *call)
{
    Text fill = string_argument(call, 1, " ");

    if (count_characters(fill) != 1) {
        return fail(call->jinja, "'%s' fills with one character", call->builtin->name);
    }
    return pad_text(call->jinja, subject_text(call), integer_argument(call, 0, 0), fill,
                    side_of(call));
}

static const Value *run_zfill(const Invocation *call)
{
    Jinja *jinja = call->jinja;
    Text text = subject_text(call);
    Text sign = {text.data, text.size > 0 && (text.data[0] == '-' || text.data[0] == '+')};
    int64_t width = integer_argument(call, 0, 0);
    const Value *digits =
        pad_text(jinja, text_after(text, sign.size), width > 0 ? width - (int64_t)sign.size : 0,
                 text_of("0"), SIDE_START);

    return extend_string(jinja, as_string(jinja, make_string(jinja, sign)), as_text(jinja, digits));
}

const Builtin string_methods[] = {
    {"split", run_split, {"sep", "maxsplit"}, 0, KEEPS_MARKUP, SIDE_START},
    {"rsplit", run_split, {"sep", "maxsplit"}, 0, KEEPS_MARKUP, SIDE_END},
    {"strip", run_strip, {"chars"}, 0, POSITIONAL | KEEPS_MARKUP, SIDE_BOTH},
    {"lstrip", run_strip, {"chars"}, 0, POSITIONAL | KEEPS_MARKUP, SIDE_START},
    {"rstrip", run_strip, {"chars"}, 0, POSITIONAL | KEEPS_MARKUP, SIDE_END},
    {"replace", run_replace, {"old", "new", "count"}, 2, POSITIONAL | ESCAPES},
    {"partition", run_partition, {"sep"}, 1, POSITIONAL | KEEPS_MARKUP, SIDE_START},
    {"rpartition", run_partition, {"sep"}, 1, POSITIONAL | KEEPS_MARKUP, SIDE_END},
    {"splitlines", run_splitlines, {"keepends"}, 0, KEEPS_MARKUP},
    {"removeprefix", run_remove_affix, {"prefix"}, 1, POSITIONAL | KEEPS_MARKUP, SIDE_START},
    {"removesuffix", run_remove_affix, {"suffix"}, 1, POSITIONAL | KEEPS_MARKUP, SIDE_END},
    {"join", run_join, {"iterable"}, 1, POSITIONAL | ESCAPES},
    {"format", run_format, .traits = VARIADIC},
    {"upper", run_change_case, .traits = KEEPS_MARKUP, .variant = CASE_UPPER},
    {"lower", run_change_case, .traits = KEEPS_MARKUP, .variant = CASE_LOWER},
    {"casefold", run_change_case, .traits = KEEPS_MARKUP, .variant = CASE_FOLDED},
    {"swapcase", run_change_case, .traits = KEEPS_MARKUP, .variant = CASE_SWAPPED},
    {"capitalize", run_change_case, .traits = KEEPS_MARKUP, .variant = CASE_CAPITALIZED},
    {"title", run_change_case, .traits = KEEPS_MARKUP, .variant = CASE_TITLE},
    {"ljust", run_pad, {"width", "fillchar"}, 1, POSITIONAL | ESCAPES, SIDE_END},
    {"rjust", run_pad, {"width", "fillchar"}, 1, POSITIONAL | ESCAPES, SIDE_START},
    {"center", run_pad, {"width", "fillchar"}, 1, POSITIONAL | ESCAPES, SIDE_BOTH},
    {"zfill", run_zfill, {"width"}, 1, POSITIONAL | KEEPS_MARKUP},
    {0},
};
