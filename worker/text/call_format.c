#include "worker/text/call_format.h"

#include <string.h>

#include "common/sizes.h"

#define NAME "{\"name\": \""

const CallFormat call_formats[] = {
    {
        .name = "hermes", /* Also Qwen 2.5 and 3. */
        .openings = {"<tool_call>\n" NAME, "<tool_call>" NAME},
        .middle = "\", \"arguments\": ",
        .between = "}\n</tool_call>\n<tool_call>\n" NAME,
        .closing = "}\n</tool_call>",
    },
    {
        .name = "llama3_json",
        .openings = {NAME, "<|python_tag|>" NAME},
        .middle = "\", \"parameters\": ",
        .closing = "}",
    },
    {
        .name = "mistral",
        .openings = {"[TOOL_CALLS] [" NAME, "[TOOL_CALLS][" NAME},
        .middle = "\", \"arguments\": ",
        .between = "}, " NAME,
        .closing = "}]",
    },
    {
        .name = "mistral_args", /* Mistral's models since 2025. */
        .openings = {"[TOOL_CALLS]"},
        .middle = "[ARGS]",
        .between = "[TOOL_CALLS]",
        .closing = "",
    },
    {0},
};

Status call_format_find(const char *name, const CallFormat **format)
{
    for (*format = call_formats; (*format)->name != NULL; (*format)++) {
        if (strcmp((*format)->name, name) == 0) {
            return success();
        }
    }
    return failure(STATUS_INVALID_ARGUMENT,
                   "'%s' is not hermes, llama3_json, mistral or mistral_args", name);
}

Text marker_at(Text text)
{
    static const char *const markers[] = {
        "<tool_call>", "</tool_call>",  "<|python_tag|>", "[TOOL_CALLS]",
        "[ARGS]",      REASONING_START, REASONING_END,
    };

    for (size_t index = 0; index < COUNT_OF(markers); index++) {
        Text marker = text_of(markers[index]);

        if (text_starts_with(text, marker)) {
            return marker;
        }
    }
    return text_of("");
}
