#include "worker/text/output/call_writer.h"

#include <stdlib.h>
#include <string.h>

#include "worker/text/output/json_nesting.h"

static Status write_data(CallSink sink, Text text)
{
    return text.size > 0 ? sink.write(sink.context, text, false) : success();
}

/* A tilde stands for whitespace that is not written. */
static Status write_markup(CallSink sink, const char *words)
{
    while (*words != '\0') {
        size_t size = strcspn(words, "~");

        TRY(size > 0 ? sink.write(sink.context, (Text){words, size}, true) : success());
        words += size + (words[size] == '~');
    }
    return success();
}

/* Takes one value off the text, or one byte of punctuation. */
static Text take_value(Text *text)
{
    JsonNesting nesting = {0};
    size_t size = 0;

    *text = text_after_spaces(*text);
    while (size < text->size) {
        char byte = text->data[size++];

        json_nesting_read(&nesting, byte);
        if (nesting.depth == 0 && !nesting.is_in_string &&
            (strchr("\"]},:", byte) != NULL || size == text->size ||
             strchr("]},: \n\r\t", text->data[size]) != NULL)) {
            break;
        }
    }

    Text value = {text->data, size};
    *text = text_after(*text, size);
    return value;
}

static bool is_string(Text value)
{
    return value.size >= 2 && value.data[0] == '"';
}

/* Takes a \uXXXX escape off the text and returns its value, or UINT32_MAX if there is none. */
static uint32_t take_code_unit(Text *text)
{
    char digits[5] = "";

    if (text->size < 6 || !text_starts_with(*text, text_of("\\u"))) {
        return UINT32_MAX;
    }
    memcpy(digits, text->data + 2, 4);
    *text = text_after(*text, 6);
    return (uint32_t)strtoul(digits, NULL, 16) & 0xFFFF;
}

/* Takes an escape off the text, and gives its code point. */
static uint32_t take_escape(Text *text)
{
    static const char letters[] = "bfnrt";
    uint32_t unit = take_code_unit(text);

    if (unit == UINT32_MAX) {
        char letter = text->data[text->size > 1];
        const char *found = letter != 0 ? strchr(letters, letter) : NULL;

        *text = text_after(*text, smaller(2, text->size));
        return (uint8_t)(found != NULL ? "\b\f\n\r\t"[found - letters] : letter);
    }
    if (unit >> 11 != 0xD800 >> 11) {
        return unit;
    }

    uint32_t low = take_code_unit(text);
    bool is_pair = unit < 0xDC00 && low >> 10 == 0xDC00 >> 10;
    return is_pair ? 0x10000 + ((unit - 0xD800) << 10) + (low - 0xDC00) : 0xFFFD;
}

static Status write_code_point(CallSink sink, uint32_t code_point)
{
    static const uint8_t leads[] = {0, 0, 0xC0, 0xE0, 0xF0};
    size_t size = 1U + (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);
    char bytes[4];

    for (size_t index = size - 1; index > 0; index--, code_point >>= 6) {
        bytes[index] = (char)(0x80 | (code_point & 0x3F));
    }
    bytes[0] = (char)(leads[size] | code_point);
    return write_data(sink, (Text){bytes, size});
}

/* Writes what a JSON string stands for. Any other value is written as it is. */
static Status write_bare(CallSink sink, Text value)
{
    if (!is_string(value)) {
        return write_data(sink, value);
    }

    for (Text rest = {value.data + 1, value.size - 2}; rest.size > 0;) {
        const char *escape = memchr(rest.data, '\\', rest.size);
        size_t size = escape != NULL ? (size_t)(escape - rest.data) : rest.size;

        TRY(write_data(sink, (Text){rest.data, size}));
        rest = text_after(rest, size);
        TRY(escape != NULL ? write_code_point(sink, take_escape(&rest)) : success());
    }
    return success();
}

static Status write_xml_member(CallSink sink, Text key, Text value)
{
    TRY(write_markup(sink, XML_KEY_START));
    TRY(write_bare(sink, key));
    TRY(write_markup(sink, XML_KEY_END));
    TRY(write_bare(sink, value));
    return write_markup(sink, "\n" XML_VALUE_END "\n");
}

static Status write_xml(CallSink sink, Text arguments)
{
    Text rest = text_after_spaces(arguments);

    rest = text_after(rest, smaller(1, rest.size));
    for (Text key; is_string(key = take_value(&rest)); take_value(&rest)) {
        take_value(&rest); /* This takes the colon, and the loop takes the comma. */
        TRY(write_xml_member(sink, key, take_value(&rest)));
    }
    return success();
}

static Status write_gemma_string(CallSink sink, Text string, bool is_key)
{
    TRY(write_markup(sink, is_key ? "" : GEMMA_QUOTE));
    TRY(write_bare(sink, string));
    return write_markup(sink, is_key ? "" : GEMMA_QUOTE);
}

static Status write_gemma(CallSink sink, Text rest)
{
    while ((rest = text_after_spaces(rest)).size > 0) {
        if (rest.data[0] == '"') {
            Text string = take_value(&rest);
            bool is_key = text_starts_with(text_after_spaces(rest), text_of(":"));

            TRY(write_gemma_string(sink, string, is_key));
        } else {
            TRY(write_data(sink, (Text){rest.data, 1}));
            rest = text_after(rest, 1);
        }
    }
    return success();
}

static Status write_json_call(CallSink sink, const CallFormat *format, const WrittenCall *call)
{
    TRY(write_markup(sink, "{\"name\": \""));
    TRY(write_data(sink, call->name));
    TRY(write_markup(sink, "\", \""));
    TRY(write_markup(sink, format->arguments_key));
    TRY(write_markup(sink, "\": "));
    TRY(write_data(sink, call->arguments));
    return write_markup(sink, "}");
}

static Status write_call(CallSink sink, const CallFormat *format, const WrittenCall *call)
{
    static Status (*const write_arguments[])(CallSink, Text) = {
        [CALL_NAMED] = write_data, [CALL_XML] = write_xml, [CALL_GEMMA] = write_gemma};

    if (format->style == CALL_JSON) {
        return write_json_call(sink, format, call);
    }
    TRY(write_markup(sink, format->before_name));
    TRY(write_data(sink, call->name));
    TRY(write_markup(sink, format->after_name));
    TRY(write_arguments[format->style](sink, call->arguments));
    return write_markup(sink, format->after_arguments);
}

Status call_format_write(const CallFormat *format, const WrittenCall *calls, size_t count,
                         CallSink sink)
{
    const Wrapping *wrapping = &format->wrappings[0];
    const char *between = wrapping->between != NULL ? wrapping->between : "\n";

    for (size_t index = 0; index < count; index++) {
        TRY(write_markup(sink, index == 0 ? wrapping->opening : between));
        TRY(write_call(sink, format, &calls[index]));
    }
    return write_markup(sink, count > 0 ? wrapping->closing : "");
}

static Status append_piece(void *buffer, Text piece, bool is_markup)
{
    (void)is_markup;
    return buffer_append(buffer, piece.data, piece.size);
}

CallSink call_sink_of_buffer(Buffer *buffer)
{
    return (CallSink){append_piece, buffer};
}
