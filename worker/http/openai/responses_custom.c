/* A custom tool's free text, which the model writes as the arguments {"input": "TEXT"}. */
#include "worker/http/openai/responses.h"

/* The offset after the quote that opens the text, or 0 if that is yet to come. */
static size_t start_of_input(Text arguments)
{
    for (size_t at = 0, quotes = 0; at < arguments.size; at++) {
        if (arguments.data[at] == '"' && ++quotes == 3) {
            return at + 1;
        }
    }
    return 0;
}

/* The size of the escape that starts the text. A surrogate pair is one escape. */
static size_t size_of_escape(Text text)
{
    if (!text_starts_with(text, text_of("\\u"))) {
        return 2;
    }
    return text.size > 3 && strchr("dD", text.data[2]) && strchr("89abAB", text.data[3]) ? 12 : 6;
}

/* NULL for no memory. */
static json_t *decode(Text escaped)
{
    json_t *text =
        json_pack("s+%+", "{\"" CUSTOM_INPUT "\": \"", escaped.data, escaped.size, "\"}");
    json_t *object = NULL;
    json_t *input = failed(json_parse_object(json_text(text), JSON_ALLOW_NUL, &object))
                        ? NULL
                        : json_incref(json_field(object, CUSTOM_INPUT));

    json_decref(object);
    json_decref(text);
    return input;
}

json_t *responses_read_input(Text arguments, size_t *offset)
{
    size_t start = *offset > 0 ? *offset : start_of_input(arguments);
    size_t end = start;

    while (start > 0 && end < arguments.size && arguments.data[end] != '"') {
        size_t size = arguments.data[end] == '\\' ? size_of_escape(text_after(arguments, end)) : 1;

        if (size > arguments.size - end) {
            break;
        }
        end += size;
    }
    *offset = end;

    return decode((Text){arguments.data + start, end - start});
}
