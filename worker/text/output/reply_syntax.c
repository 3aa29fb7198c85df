#include "worker/text/output/reply_syntax.h"

#include <string.h>

/* Adds the special token with this spelling to the markers. Returns false if there is none. */
static bool use_special_token(ReplySyntax *syntax, Text marker)
{
    uint32_t token = 0;

    if (!marker_find_token(marker, syntax->vocabulary, &token) ||
        vocabulary_entry(syntax->vocabulary, token).special_size == 0) {
        return false;
    }
    if (!ids_contain(syntax->markers, syntax->marker_count, token)) {
        syntax->markers[syntax->marker_count++] = token;
    }
    return true;
}

/* Each byte of `words` that is among `spaces` becomes ANY_SPACES. */
static Phrase phrase_of(ReplySyntax *syntax, const char *words, const char *spaces)
{
    Phrase phrase = {0};

    for (char *next = phrase.text; *words != '\0'; words++) {
        Text marker = marker_at(text_of(words));

        if (marker.size > 0 && use_special_token(syntax, marker) && !syntax->is_verbatim) {
            *next++ = MARKER_ESCAPE;
        }
        *next++ = (strchr(spaces, *words) != NULL ? ANY_SPACES : words)[0];
    }
    return phrase;
}

static Channels channels_of(ReplySyntax *syntax, ReasoningMode mode)
{
    static const ReasoningStage first_stages[] = {
        [REASONING_NONE] = IN_ANSWER,
        [REASONING_POSSIBLE] = BEFORE_REASONING,
        [REASONING_OPEN] = IN_REASONING,
    };
    Channels channels = {
        .first_stage = first_stages[mode],
        .ends_with_text = syntax->text_kind == TEXT_JSON || syntax->text_kind == TEXT_OTHER,
    };

    channels.start = phrase_of(syntax, HARMONY_START, "");
    channels.channel = phrase_of(syntax, HARMONY_CHANNEL, "");
    channels.constrain = phrase_of(syntax, HARMONY_CONSTRAIN, "");
    channels.message = phrase_of(syntax, HARMONY_MESSAGE, "");
    channels.end = phrase_of(syntax, HARMONY_END, "");
    return channels;
}

void reply_syntax_add_reasoning(ReplySyntax *syntax, Reasoning reasoning)
{
    if (reasoning_has_channels(&reasoning)) {
        syntax->reasoning = reasoning;
        syntax->channels = channels_of(syntax, reasoning.mode);
    } else if (reasoning.mode != REASONING_NONE) {
        syntax->reasoning = reasoning;
        syntax->reasoning.start = phrase_of(syntax, reasoning.format->start, "");
        syntax->reasoning.end = phrase_of(syntax, reasoning.format->end, "");
    }
}

/* Joins two texts. The texts of `call_formats` are short enough that the result always fits. */
static Phrase joined(Text first, const char *second)
{
    Phrase phrase = {0};

    memcpy(phrase.text, first.data, first.size);
    memcpy(phrase.text + first.size, second, strlen(second) + 1);
    return phrase;
}

static void add_trigger(ReplySyntax *syntax, Text start, const char *rest, bool binds_free_text)
{
    Phrase phrase = joined(start, rest);
    bool is_binding = phrase.text[0] == MARKER_ESCAPE || syntax->text_kind == TEXT_NONE ||
                      (syntax->text_kind == TEXT_FREE && binds_free_text) ||
                      (syntax->text_kind == TEXT_JSON && phrase.text[0] != '{');

    syntax->triggers[syntax->trigger_count++] = (Trigger){phrase, is_binding};
}

/*
 * A marker that is not a special token may just be mentioned in the text. So it is a trigger only
 * when a call's next character follows it, or the newline that the family writes there.
 */
static void add_marker_triggers(ReplySyntax *syntax, Text marker, const char *next,
                                const char *opening)
{
    Text first = {next, strspn(next, ANY_SPACES) + (*next != '\0')};

    add_trigger(syntax, marker, joined(first, "").text, true);
    if (*next == ANY_SPACES[0] && opening[marker.size] == '\n') {
        add_trigger(syntax, marker, "\n", true);
    }
}

/*
 * Without a marker, it takes a tool's name to tell a call from other text. Where the arguments come
 * before the name, that is too late to constrain them.
 */
static void add_bare_triggers(ReplySyntax *syntax, Text opening)
{
    if (syntax->format->style == CALL_JSON) {
        add_trigger(
            syntax, opening,
            JSON_CALL_START JSON_NAME_KEY ANY_TOOL_NAME "\"" JSON_NEXT_KEY ANY_ARGUMENTS_KEY, true);
        add_trigger(syntax, opening, JSON_CALL_START ANY_ARGUMENTS_KEY, false);
        return;
    }

    Phrase start = joined(opening, syntax->before_name.text);
    Phrase name = joined(text_of(ANY_TOOL_NAME), syntax->after_name.text);
    add_trigger(syntax, text_of(start.text), name.text, true);
}

static void add_wrapping(ReplySyntax *syntax, const Wrapping *wrapping)
{
    WrappingPhrases *phrases = &syntax->wrappings[syntax->wrapping_count++];

    syntax->is_single |= wrapping->between == NULL;
    phrases->opening = phrase_of(syntax, wrapping->opening, " \n~");
    phrases->between = phrase_of(syntax, syntax->is_single ? "" : wrapping->between, " \n~");
    phrases->closing = phrase_of(syntax, wrapping->closing, " \n~");

    /* Every answer's calls in this wrapping start with this phrase. */
    Phrase start = joined(text_of(phrases->opening.text), syntax->before_name.text);
    bool is_special = start.text[0] == MARKER_ESCAPE;
    Text marker = marker_at(text_of(start.text + is_special));

    if (is_special) {
        add_trigger(syntax, (Text){start.text, 1 + marker.size}, "", true);
    } else if (marker.size > 0) {
        add_marker_triggers(syntax, marker, start.text + marker.size, wrapping->opening);
    } else {
        add_bare_triggers(syntax, text_of(phrases->opening.text));
    }
}

/* `end` is NULL, or a text that follows a name in a call, and up to which the name is read. */
static Status check_names(const ReplySyntax *syntax, const char *end)
{
    for (const char *name = NULL; end != NULL && (name = reply_syntax_next_name(syntax, name));) {
        if (strstr(name, end) != NULL) {
            return failure(STATUS_INVALID_ARGUMENT,
                           "the name '%s' has '%s', which ends a name in this model's calls", name,
                           end);
        }
    }
    return success();
}

Status reply_syntax_add_calls(ReplySyntax *syntax, const CallFormat *format)
{
    bool is_json = format->style == CALL_JSON;

    syntax->format = format;
    syntax->before_name = phrase_of(syntax, is_json ? "{" : format->before_name, "");
    syntax->after_name = phrase_of(syntax, is_json ? "" : format->after_name, "");
    syntax->before_id = phrase_of(syntax, format->before_id != NULL ? format->before_id : "", "");
    syntax->quote = phrase_of(syntax, format->style == CALL_GEMMA ? GEMMA_QUOTE : "", "");

    if (format->is_message) {
        TRY(check_names(syntax, " "));
        return check_names(syntax, "<");
    }
    for (size_t index = 0; index < MAX_WRAPPINGS; index++) {
        if (format->wrappings[index].opening != NULL) {
            add_wrapping(syntax, &format->wrappings[index]);
        }
    }
    TRY(check_names(syntax, format->before_id));
    return check_names(syntax, format->style == CALL_GEMMA ? "{" : format->after_name);
}

const char *reply_syntax_next_name(const ReplySyntax *syntax, const char *name)
{
    size_t offset = name != NULL ? (size_t)(name - syntax->names.data) + strlen(name) + 1 : 0;

    return offset < syntax->names.size ? syntax->names.data + offset : NULL;
}

bool reply_syntax_equals(const ReplySyntax *first, const ReplySyntax *second)
{
    const Reasoning *one = &first->reasoning;
    const Reasoning *other = &second->reasoning;

    return first->vocabulary == second->vocabulary && first->is_verbatim == second->is_verbatim &&
           one->mode == other->mode && one->format == other->format &&
           one->is_split == other->is_split && first->format == second->format &&
           first->is_single == second->is_single && first->text_kind == second->text_kind &&
           text_equals(text_of_buffer(&first->names), text_of_buffer(&second->names));
}

void reply_syntax_free(ReplySyntax *syntax)
{
    buffer_free(&syntax->names);
}
