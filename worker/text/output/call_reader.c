#include "worker/text/output/call_reader.h"

static Status read_between_calls(CallReader *reader, Cursor *cursor)
{
    const ReplySyntax *syntax = reader->syntax;

    if (cursor_take(cursor, syntax->before_name.text)) {
        size_t named_count = reader->named_count;

        call_reader_free(reader);
        *reader = (CallReader){syntax, named_count, .arguments = {syntax}};
        reader->place = syntax->format->style == CALL_JSON ? IN_ENVELOPE : IN_NAME;
    } else if (!cursor->must_wait) {
        cursor_take_byte(cursor);
    }
    return success();
}

static void accept_name(CallReader *reader, Text word)
{
    const char *name = NULL;

    for (size_t tool = 0; (name = reply_syntax_next_name(reader->syntax, name)) != NULL; tool++) {
        if (reader->name == NULL && text_equals(text_of(name), word)) {
            reader->name = name;
            reader->named_count++;
            reader->arguments.tool = tool;
        }
    }
}

void call_reader_start_at_arguments(CallReader *reader, const ReplySyntax *syntax, Text tool)
{
    *reader = (CallReader){syntax, .place = IN_ARGUMENTS, .arguments = {syntax}};
    accept_name(reader, tool);
}

static Status read_name(CallReader *reader, Cursor *cursor)
{
    const char *end = reader->syntax->after_name.text;
    const char *before_id = reader->syntax->before_id.text;

    if (*end != '\0' ? cursor_take(cursor, end) : cursor->rest.data[0] == '{') {
        accept_name(reader, text_of_buffer(&reader->word));
        reader->place = reader->name != NULL ? IN_ARGUMENTS : BETWEEN_CALLS;
    } else if (*before_id != '\0' && cursor_take(cursor, before_id)) {
        reader->place = IN_ID;
    } else if (!cursor->must_wait) {
        char byte = cursor_take_byte(cursor);

        return reader->place == IN_NAME ? buffer_append(&reader->word, &byte, 1) : success();
    }
    return success();
}

static Status read_envelope_string(CallReader *reader, char byte)
{
    json_nesting_read(&reader->envelope, byte);
    if (reader->envelope.is_in_string) {
        return buffer_append(&reader->word, &byte, 1);
    }

    if (!reader->is_at_value) {
        reader->is_at_name = text_equals(text_of_buffer(&reader->word), text_of("name"));
    } else if (reader->is_at_name) {
        accept_name(reader, text_of_buffer(&reader->word));
    }
    reader->word.size = 0;
    return success();
}

/* The arguments are the only object in the envelope, whatever their key is. */
static Status read_envelope(CallReader *reader, Cursor *cursor)
{
    if (reader->envelope.is_in_string) {
        return read_envelope_string(reader, cursor_take_byte(cursor));
    }
    if (cursor->rest.data[0] == '{') {
        reader->place = IN_ARGUMENTS;
        return success();
    }

    char byte = cursor_take_byte(cursor);
    reader->envelope.is_in_string = byte == '"';
    reader->is_at_value = byte == ':' || (reader->is_at_value && byte != ',');
    reader->place = byte == '}' ? BETWEEN_CALLS : IN_ENVELOPE;
    return success();
}

static Status read_arguments(CallReader *reader, Cursor *cursor)
{
    TRY(argument_reader_step(&reader->arguments, cursor, &reader->json));
    if (reader->arguments.place == AFTER_ARGUMENTS) {
        reader->place = reader->syntax->format->style == CALL_JSON ? IN_ENVELOPE : BETWEEN_CALLS;
    }
    return success();
}

Status call_reader_step(CallReader *reader, Cursor *cursor)
{
    static Status (*const readers[])(CallReader *, Cursor *) = {
        [BETWEEN_CALLS] = read_between_calls, [IN_NAME] = read_name,           [IN_ID] = read_name,
        [IN_ENVELOPE] = read_envelope,        [IN_ARGUMENTS] = read_arguments,
    };

    return readers[reader->place](reader, cursor);
}

bool call_reader_has_whole_call(const CallReader *reader)
{
    return reader->name != NULL && reader->arguments.place == AFTER_ARGUMENTS;
}

void call_reader_free(CallReader *reader)
{
    buffer_free(&reader->json);
    buffer_free(&reader->word);
    argument_reader_free(&reader->arguments);
}
