#include "worker/text/output/call_format.h"

#include <stdio.h>
#include <string.h>

#include "worker/text/output/channels.h"

#define NEXT_TOOL_CALL "\n</tool_call>\n<tool_call>\n"

/* Where two formats share a marker, the one that has more markers comes first. */
const CallFormat call_formats[] = {
    {
        .name = "hermes", /* Also Qwen 2.5 and 3, and SmolLM, whose second version writes a list. */
        .alias = "granite4",
        .wrappings = {{"<tool_call>\n", NEXT_TOOL_CALL, "\n</tool_call>"},
                      {"<tool_call>~[~", "~, ", "~]~</tool_call>"}},
        .arguments_key = "arguments",
        .hints = {"<tool_call>"},
    },
    {
        .name = "qwen3_xml", /* Qwen3-Coder sometimes leaves out the first marker. */
        .alias = "qwen3_coder",
        .wrappings = {{"<tool_call>\n", NEXT_TOOL_CALL, "\n</tool_call>"},
                      {"", NEXT_TOOL_CALL, "\n</tool_call>"}},
        .style = CALL_XML,
        .before_name = "<function=",
        .after_name = ">\n",
        .after_arguments = "</function>",
    },
    {
        .name = "phi4_mini_json",
        .wrappings = {{"<|tool_call|>~[~", "~, ", "~]~<|/tool_call|>"},
                      {"functools[~", "~, ", "~]"}},
        .arguments_key = "arguments",
        .hints = {"<|/tool_call|>", "<|/tool|>"},
    },
    {
        .name = "granite", /* Versions 3.0 to 3.3. */
        .wrappings = {{"<|tool_call|>~[~", "~, ", "~]"}, {"<tool_call>~[~", "~, ", "~]"}},
        .arguments_key = "arguments",
        .hints = {"<|tool_call|>"},
    },
    {
        .name = "gemma4",
        .wrappings = {{"<|tool_call>", "<tool_call|>~<|tool_call>", "<tool_call|>"}},
        .style = CALL_GEMMA,
        .before_name = "call:",
        .after_name = "",
        .after_arguments = "",
        .hints = {"<|tool_call>"},
    },
    {
        .name = "mistral_args", /* Mistral's models since 2025. */
        .wrappings = {{"", "~", ""}},
        .style = CALL_NAMED,
        .before_name = "[TOOL_CALLS]",
        .after_name = "[ARGS]",
        .after_arguments = "",
        .before_id = "[CALL_ID]", /* Mistral Small 3.2 has it. */
        .hints = {"[ARGS]"},
    },
    {
        .name = "mistral",
        .wrappings = {{"[TOOL_CALLS] [~", "~, ", "~]"}},
        .arguments_key = "arguments",
        .hints = {"[TOOL_CALLS]"},
    },
    {
        .name = "llama3_json",
        .wrappings = {{"", NULL, ""}, {"<|python_tag|>~", NULL, ""}},
        .arguments_key = "parameters",
        .hints = {"<|python_tag|>"},
    },
    {
        .name = "harmony",
        .alias = "openai",
        .wrappings = {{HARMONY_END HARMONY_START HARMONY_ROLE, NULL, ""}},
        .style = CALL_NAMED,
        .before_name = HARMONY_TO HARMONY_FUNCTIONS,
        .after_name = HARMONY_CHANNEL CHANNEL_OF_CALLS " " HARMONY_CONSTRAIN "json" HARMONY_MESSAGE,
        .after_arguments = "",
        .is_message = true,
    },
    {0},
};

Status call_format_find(const char *name, const CallFormat **format)
{
    char names[256] = "";

    for (*format = call_formats; (*format)->name != NULL; (*format)++) {
        const char *alias = (*format)->alias;
        size_t size = strlen(names);

        if (strcmp((*format)->name, name) == 0 || (alias != NULL && strcmp(alias, name) == 0)) {
            return success();
        }
        snprintf(names + size, sizeof names - size, "%s%s", size > 0 ? ", " : "", (*format)->name);
    }
    return failure(STATUS_INVALID_ARGUMENT, "'%s' is not one of %s", name, names);
}

const CallFormat *call_format_settled(Text source, const CallFormat *wanted)
{
    if (!template_has_channels(source)) {
        return wanted != NULL && !wanted->is_message ? wanted : NULL;
    }

    const CallFormat *format = call_formats;
    while (!format->is_message) {
        format++;
    }
    return format;
}

static bool starts_with_any_spacing(Text text, const char *words)
{
    for (; *words != '\0'; words++) {
        if (*words == '~' || is_json_space(*words)) {
            text = text_after_spaces(text);
        } else if (text.size > 0 && text.data[0] == *words) {
            text = text_after(text, 1);
        } else {
            return false;
        }
    }
    return true;
}

static bool contains_any_spacing(Text text, const char *words)
{
    words += strspn(words, "~ \n");
    while (text.size > 0 && !starts_with_any_spacing(text, words)) {
        text = text_after(text, 1);
    }
    return text.size > 0;
}

/*
 * Whether the rendering has a call in this wrapping. An example of a call has a placeholder for the
 * tool's name, so the name is looked for only if the wrapping has no opening.
 */
static bool shows_call(Text rendering, const char *name, const CallFormat *format,
                       const Wrapping *wrapping)
{
    bool is_json = format->style == CALL_JSON;
    char start[256];

    if (wrapping->opening[0] != '\0' && is_json) {
        /* A key's quote tells JSON from a placeholder such as {function-name}. */
        snprintf(start, sizeof start, "%s{~'", wrapping->opening);
        if (!contains_any_spacing(rendering, start)) {
            start[strlen(start) - 1] = '"';
        }
    } else if (wrapping->opening[0] != '\0') {
        snprintf(start, sizeof start, "%s%s", wrapping->opening, format->before_name);
    } else if (is_json) {
        snprintf(start, sizeof start, "{~\"name\": \"%s\", \"%s\": {", name, format->arguments_key);
    } else {
        snprintf(start, sizeof start, "%s%s%s", format->before_name, name, format->after_name);
        if (format->before_id != NULL && !contains_any_spacing(rendering, start)) {
            snprintf(start, sizeof start, "%s%s%s", format->before_name, name, format->before_id);
        }
    }
    return contains_any_spacing(rendering, start) &&
           contains_any_spacing(rendering, wrapping->closing);
}

const CallFormat *call_format_of_rendering(Text rendering, const char *name)
{
    for (const CallFormat *format = call_formats; format->name != NULL; format++) {
        for (size_t index = 0; index < MAX_WRAPPINGS; index++) {
            const Wrapping *wrapping = &format->wrappings[index];

            if (wrapping->opening != NULL && !format->is_message &&
                shows_call(rendering, name, format, wrapping)) {
                return format;
            }
        }
    }
    return NULL;
}

static const CallFormat *find_hinted(Text source, const Vocabulary *vocabulary)
{
    for (const CallFormat *format = call_formats; format->name != NULL; format++) {
        for (size_t index = 0; index < MAX_HINTS && format->hints[index] != NULL; index++) {
            if (marker_is_known(text_of(format->hints[index]), source, vocabulary)) {
                return format;
            }
        }
    }
    return NULL;
}

const CallFormat *call_format_of_family(Text source, const Vocabulary *vocabulary)
{
    const CallFormat *format = find_hinted(source, NULL);

    return format != NULL ? format : find_hinted(text_of(""), vocabulary);
}
