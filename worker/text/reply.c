#include "worker/text/reply.h"

#include <string.h>

#include "common/system.h"

typedef enum {
    MATCH_NONE,
    MATCH_SO_FAR, /* The text ends within it. */
    MATCH_WHOLE,
} Match;

/* The text that is still to be parsed. */
typedef struct {
    Text rest;
    bool is_last;
    bool must_wait;
} Cursor;

/* A whole match is taken off the text. */
static Match match_words(Text *text, const char *words)
{
    Text wanted = text_of(words);

    if (text_starts_with(*text, wanted)) {
        *text = text_after(*text, wanted.size);
        return MATCH_WHOLE;
    }
    return text_starts_with(wanted, *text) ? MATCH_SO_FAR : MATCH_NONE;
}

static bool is_whole(Cursor *cursor, Match match)
{
    cursor->must_wait |= match == MATCH_SO_FAR && !cursor->is_last;
    return match == MATCH_WHOLE;
}

static bool take_words(Cursor *cursor, const char *words)
{
    return is_whole(cursor, match_words(&cursor->rest, words));
}

/* Takes all that comes before a call's arguments, and gives the tool's name; or NULL. */
static const char *take_heading(const ReplySyntax *syntax, const Phrase *opening, Cursor *cursor)
{
    Text opened = cursor->rest;
    if (!is_whole(cursor, match_words(&opened, opening->text))) {
        return NULL;
    }

    for (const char *name = NULL; (name = reply_syntax_next_name(syntax, name)) != NULL;) {
        Text rest = opened;

        if (is_whole(cursor, match_words(&rest, name)) &&
            is_whole(cursor, match_words(&rest, syntax->middle.text))) {
            cursor->rest = rest;
            cursor->must_wait = false;
            return name;
        }
    }
    return NULL;
}

static char take_byte(Cursor *cursor)
{
    char byte = cursor->rest.data[0];

    cursor->rest = text_after(cursor->rest, 1);
    return byte;
}

/* Appends to the last part, or to a new one if that is of another kind. */
static Status emit(Reply *reply, PartKind kind, Text text)
{
    size_t count = reply_part_count(reply);

    if (count == 0 || reply_part(reply, count - 1)->kind != kind) {
        TRY(buffer_append(&reply->parts, &(Part){kind}, sizeof(Part)));
    }
    return buffer_append(&reply_part(reply, reply_part_count(reply) - 1)->text, text.data,
                         text.size);
}

/* A marker that is out of place stays in the text, without its escape. */
static Status emit_byte(Reply *reply, PartKind kind, char byte)
{
    bool is_escape = byte == MARKER_ESCAPE && reply->syntax->marker_count > 0;

    return is_escape ? success() : emit(reply, kind, (Text){&byte, 1});
}

static Status emit_spaces(Reply *reply)
{
    Text spaces = text_of_buffer(&reply->spaces);

    reply->spaces.size = 0;
    return spaces.size > 0 ? emit(reply, PART_TEXT, spaces) : success();
}

static Status begin_call(Reply *reply, const char *name)
{
    static const char letters[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    Part call = {PART_CALL, .name = name, .call_index = reply->call_count++};
    uint64_t number = system_random();

    for (size_t index = 0; index < CALL_ID_SIZE; index++) {
        call.id[index] = letters[number % (sizeof letters - 1)];
        number /= sizeof letters - 1;
    }
    reply->spaces.size = 0;
    reply->place = IN_ARGUMENTS;
    return buffer_append(&reply->parts, &call, sizeof call);
}

static Status parse_start(Reply *reply, Cursor *cursor)
{
    const ReplySyntax *syntax = reply->syntax;

    if (syntax->reasoning == REASONING_OPEN || (syntax->reasoning == REASONING_POSSIBLE &&
                                                take_words(cursor, syntax->reasoning_start.text))) {
        reply->place = IN_REASONING;
    } else if (!cursor->must_wait) {
        reply->place = IN_TEXT;
    }
    return success();
}

static Status parse_reasoning(Reply *reply, Cursor *cursor)
{
    if (take_words(cursor, reply->syntax->reasoning_end.text)) {
        reply->place = AFTER_REASONING;
        return success();
    }
    return cursor->must_wait ? success() : emit_byte(reply, PART_REASONING, take_byte(cursor));
}

/* The empty line after the reasoning is no part of the answer. */
static Status parse_gap(Reply *reply, Cursor *cursor)
{
    if (!take_words(cursor, "\n\n") && !cursor->must_wait) {
        take_words(cursor, "\n");
    }
    reply->place = cursor->must_wait ? AFTER_REASONING : IN_TEXT;
    return success();
}

static bool may_call(const Reply *reply)
{
    size_t count = reply_part_count(reply);
    bool has_text = count > 0 && reply_part(reply, count - 1)->kind == PART_TEXT;

    return reply->syntax->opening_count > 0 && !(reply->syntax->lacks_text && has_text);
}

static Status parse_text(Reply *reply, Cursor *cursor)
{
    const ReplySyntax *syntax = reply->syntax;
    bool has_calls = may_call(reply);

    for (size_t index = 0; has_calls && index < syntax->opening_count; index++) {
        const char *name = take_heading(syntax, &syntax->openings[index], cursor);
        if (name != NULL) {
            return begin_call(reply, name);
        }
    }
    if (cursor->must_wait) {
        return success();
    }

    char byte = take_byte(cursor);
    if (has_calls && !syntax->lacks_text && (byte == ' ' || byte == '\n')) {
        return buffer_append(&reply->spaces, &byte, 1);
    }
    TRY(emit_spaces(reply));
    return emit_byte(reply, PART_TEXT, byte);
}

/* The grammar has seen to it that they are a JSON object, so this only looks for its end. */
static Status parse_arguments(Reply *reply, Cursor *cursor)
{
    char byte = take_byte(cursor);

    if (reply->is_in_string) {
        reply->is_in_string = byte != '"' || reply->is_escaped;
        reply->is_escaped = byte == '\\' && !reply->is_escaped;
    } else if (byte == '"') {
        reply->is_in_string = true;
    } else if (byte == '{') {
        reply->depth++;
    } else if (byte == '}' && --reply->depth == 0) {
        reply->place = AFTER_CALL;
    }
    return emit_byte(reply, PART_CALL, byte);
}

static Status parse_after_call(Reply *reply, Cursor *cursor)
{
    const ReplySyntax *syntax = reply->syntax;
    const char *name = syntax->is_single ? NULL : take_heading(syntax, &syntax->between, cursor);

    if (name != NULL) {
        return begin_call(reply, name);
    }
    if (!cursor->must_wait) {
        take_byte(cursor);
    }
    return success();
}

static Status parse(Reply *reply, Cursor *cursor)
{
    static Status (*const parsers[])(Reply *, Cursor *) = {
        [AT_START] = parse_start, [IN_REASONING] = parse_reasoning, [AFTER_REASONING] = parse_gap,
        [IN_TEXT] = parse_text,   [IN_ARGUMENTS] = parse_arguments, [AFTER_CALL] = parse_after_call,
    };

    while (cursor->rest.size > 0 && !cursor->must_wait) {
        size_t size = cursor->rest.size;
        bool is_reasoning = reply->place <= IN_REASONING;

        TRY(parsers[reply->place](reply, cursor));
        reply->parsed_size += size - cursor->rest.size;
        reply->reasoning_size = is_reasoning ? reply->parsed_size : reply->reasoning_size;
    }
    return success();
}

/* Those that start before its end. Until it is known whether there is any, all count. */
static void count_reasoning_tokens(Reply *reply, const IdList *tokens)
{
    const ReplySyntax *syntax = reply->syntax;

    for (size_t index = 0; index < tokens->count; index++) {
        uint32_t token = tokens->items[index];
        bool is_marker = ids_contain(syntax->markers, syntax->marker_count, token);
        TokenBytes entry = vocabulary_entry(syntax->vocabulary, token);

        reply->reasoning_tokens +=
            reply->place <= IN_REASONING || reply->tokens_size < reply->reasoning_size;
        reply->tokens_size += is_marker ? 1 + entry.special_size : entry.size;
    }
    if (reply->place > IN_REASONING && reply->reasoning_size == 0) {
        reply->reasoning_tokens = 0;
    }
}

Status reply_push(Reply *reply, Text text, const IdList *tokens, bool is_last)
{
    TRY(buffer_append(&reply->held, text.data, text.size));

    Cursor cursor = {text_of_buffer(&reply->held), is_last};
    TRY(parse(reply, &cursor));
    buffer_remove_front(&reply->held, reply->held.size - cursor.rest.size);

    if (reply->syntax->reasoning != REASONING_IGNORED) {
        count_reasoning_tokens(reply, tokens);
    }
    if (!is_last) {
        return success();
    }
    TRY(emit_spaces(reply));
    return reply_part_count(reply) == 0 ? emit(reply, PART_TEXT, text_of("")) : success();
}

static bool part_has_news(const Part *part)
{
    return !part->was_announced || part->sent_size < part->text.size;
}

bool reply_has_news(const Reply *reply)
{
    size_t count = reply_part_count(reply);

    return count > 0 && part_has_news(reply_part(reply, count - 1));
}

bool reply_take_news(Reply *reply, PartNews *news)
{
    size_t count = reply_part_count(reply);

    for (size_t index = reply->first_unsent; index < count; index++) {
        Part *part = reply_part(reply, index);

        reply->first_unsent = index;
        if (part_has_news(part)) {
            *news = (PartNews){part, !part->was_announced,
                               text_after(text_of_buffer(&part->text), part->sent_size)};
            part->was_announced = true;
            part->sent_size = part->text.size;
            return true;
        }
    }
    return false;
}

void reply_free(Reply *reply)
{
    for (size_t index = 0; index < reply_part_count(reply); index++) {
        buffer_free(&reply_part(reply, index)->text);
    }
    buffer_free(&reply->parts);
    buffer_free(&reply->held);
    buffer_free(&reply->spaces);
}
