#include "worker/text/output/argument_reader.h"

#include <string.h>

#include "worker/text/json_escape.h"

static Status append_byte(Buffer *buffer, char byte)
{
    return buffer_append(buffer, &byte, 1);
}

/* Appends a byte as it stands inside a JSON string. */
static Status append_escaped_byte(Buffer *json, char byte)
{
    char escape[JSON_ESCAPE_SIZE];

    return json_escape_byte((uint8_t)byte, escape) ? buffer_append_string(json, escape)
                                                   : append_byte(json, byte);
}

/* Appends a JSON string without its closing quote. */
static Status append_open_string(Buffer *json, const Buffer *text)
{
    TRY(append_byte(json, '"'));
    for (size_t index = 0; index < text->size; index++) {
        TRY(append_escaped_byte(json, text->data[index]));
    }
    return success();
}

static Status move_to(ArgumentReader *reader, ArgumentPlace place, Buffer *json, const char *words)
{
    reader->place = place;
    return buffer_append_string(json, words);
}

static Status read_json(ArgumentReader *reader, Cursor *cursor, Buffer *json)
{
    char byte = cursor_take_byte(cursor);

    json_nesting_read(&reader->nesting, byte);
    reader->place = reader->nesting.depth > 0 ? IN_JSON_VALUE : AFTER_ARGUMENTS;
    return append_byte(json, byte);
}

/* Qwen's XML */

static bool member_may_be(const ArgumentReader *reader, bool is_string)
{
    const CallChecker *checker = &reader->syntax->checker;

    return checker->member_may_be(checker->context, reader->tool, text_of_buffer(&reader->key),
                                  is_string);
}

static Status read_between_members(ArgumentReader *reader, Cursor *cursor, Buffer *json)
{
    if (cursor_take(cursor, XML_KEY_START)) {
        reader->key.size = 0;
        reader->value.size = 0;
        reader->place = IN_KEY;
    } else if (cursor_take(cursor, reader->syntax->format->after_arguments)) {
        return move_to(reader, AFTER_ARGUMENTS, json, "}");
    } else if (!cursor->must_wait) {
        cursor_take_byte(cursor);
    }
    return success();
}

static Status read_xml_key(ArgumentReader *reader, Cursor *cursor, Buffer *json)
{
    if (!cursor_take(cursor, XML_KEY_END)) {
        return cursor->must_wait ? success() : append_byte(&reader->key, cursor_take_byte(cursor));
    }
    TRY(buffer_append_string(json, reader->has_members ? ", " : ""));
    TRY(append_open_string(json, &reader->key));
    reader->has_members = true;

    return member_may_be(reader, false) ? move_to(reader, IN_UNDECIDED_VALUE, json, "\": ")
                                        : move_to(reader, IN_STRING, json, "\": \"");
}

/* Converts Python's True, False and None, which the templates write, to JSON. */
static Text as_json(Text value)
{
    static const char *const words[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};

    for (size_t index = 0; index < COUNT_OF(words); index++) {
        if (text_equals(value, text_of(words[index][0]))) {
            return text_of(words[index][1]);
        }
    }
    return value;
}

/* A whole value is JSON if the member accepts it as something other than a string. */
static Status settle_value(ArgumentReader *reader, Buffer *json)
{
    const CallChecker *checker = &reader->syntax->checker;
    Text value = as_json(text_of_buffer(&reader->value));

    if (value.size > 0 &&
        checker->member_accepts(checker->context, reader->tool, text_of_buffer(&reader->written),
                                text_of_buffer(&reader->key), value)) {
        return buffer_append(json, value.data, value.size);
    }
    TRY(append_open_string(json, &reader->value));
    return append_byte(json, '"');
}

/* Decides a value's type from its first byte if possible, so that long values can be streamed. */
static ArgumentPlace place_of_value(const ArgumentReader *reader, char first)
{
    if (first == '\0' || strchr("{[-0123456789tfnTFN", first) == NULL) {
        return IN_STRING;
    }
    return (first == '{' || first == '[') && !member_may_be(reader, true) ? IN_JSON_VALUE
                                                                          : IN_UNDECIDED_VALUE;
}

static Status end_xml_value(ArgumentReader *reader, Buffer *json)
{
    TRY(reader->place == IN_UNDECIDED_VALUE ? settle_value(reader, json) : success());
    return move_to(reader, BETWEEN_VALUES, json, reader->place == IN_STRING ? "\"" : "");
}

static Status read_xml_value(ArgumentReader *reader, Cursor *cursor, Buffer *json)
{
    if (cursor_take(cursor, "\n" XML_VALUE_END) || cursor_take(cursor, XML_VALUE_END)) {
        return end_xml_value(reader, json);
    }
    if (cursor->must_wait) {
        return success();
    }

    char byte = cursor_take_byte(cursor);
    if (reader->place == IN_UNDECIDED_VALUE && reader->value.size == 0) {
        ArgumentPlace place = place_of_value(reader, byte);

        TRY(move_to(reader, place, json, place == IN_STRING ? "\"" : ""));
    }
    if (reader->place == IN_JSON_VALUE) {
        return append_byte(json, byte);
    }
    return reader->place == IN_STRING ? append_escaped_byte(json, byte)
                                      : append_byte(&reader->value, byte);
}

static Status read_xml_piece(ArgumentReader *reader, Cursor *cursor, Buffer *json)
{
    switch (reader->place) {
    case BEFORE_ARGUMENTS:
        return move_to(reader, BETWEEN_VALUES, json, "{");
    case BETWEEN_VALUES:
        return read_between_members(reader, cursor, json);
    case IN_KEY:
        return read_xml_key(reader, cursor, json);
    default:
        return read_xml_value(reader, cursor, json);
    }
}

static Status read_xml(ArgumentReader *reader, Cursor *cursor, Buffer *json)
{
    size_t start = json->size;

    TRY(read_xml_piece(reader, cursor, json));
    return json->size > start
               ? buffer_append(&reader->written, json->data + start, json->size - start)
               : success();
}

/* Gemma's notation */

/* Outside its keys and its strings, the notation is JSON. */
static Status read_gemma_structure(ArgumentReader *reader, char byte, Buffer *json)
{
    Buffer *brackets = &reader->brackets;

    if (byte == '{' || byte == '[') {
        TRY(append_byte(brackets, byte));
    } else if ((byte == '}' || byte == ']') && brackets->size > 0) {
        brackets->size--;
    }

    if (brackets->size == 0) {
        reader->place = AFTER_ARGUMENTS;
    } else if (!is_json_space(byte)) {
        bool is_in_object = brackets->data[brackets->size - 1] == '{';

        reader->place = is_in_object && (byte == '{' || byte == ',') ? BEFORE_KEY : BETWEEN_VALUES;
    }
    return append_byte(json, byte);
}

static Status read_gemma(ArgumentReader *reader, Cursor *cursor, Buffer *json)
{
    bool is_at_key = reader->place == BEFORE_KEY || reader->place == IN_KEY;

    if (!is_at_key && cursor_take(cursor, reader->syntax->quote.text)) {
        return move_to(reader, reader->place == IN_STRING ? BETWEEN_VALUES : IN_STRING, json, "\"");
    }
    if (cursor->must_wait) {
        return success();
    }

    char byte = cursor_take_byte(cursor);
    if (reader->place == BEFORE_KEY && byte != '}' && !is_json_space(byte)) {
        TRY(move_to(reader, IN_KEY, json, "\""));
    }
    if (reader->place == IN_KEY && byte == ':') {
        return move_to(reader, BETWEEN_VALUES, json, "\":");
    }
    return reader->place == IN_KEY || reader->place == IN_STRING
               ? append_escaped_byte(json, byte)
               : read_gemma_structure(reader, byte, json);
}

Status argument_reader_step(ArgumentReader *reader, Cursor *cursor, Buffer *json)
{
    static Status (*const readers[])(ArgumentReader *, Cursor *, Buffer *) = {
        [CALL_JSON] = read_json,
        [CALL_NAMED] = read_json,
        [CALL_XML] = read_xml,
        [CALL_GEMMA] = read_gemma,
    };

    return readers[reader->syntax->format->style](reader, cursor, json);
}

Status argument_reader_flush(ArgumentReader *reader, Buffer *json)
{
    return reader->place == IN_UNDECIDED_VALUE && reader->value.size > 0
               ? append_open_string(json, &reader->value)
               : success();
}

void argument_reader_free(ArgumentReader *reader)
{
    buffer_free(&reader->key);
    buffer_free(&reader->value);
    buffer_free(&reader->written);
    buffer_free(&reader->brackets);
}
