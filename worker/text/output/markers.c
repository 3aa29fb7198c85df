#include "worker/text/output/markers.h"

#include <string.h>

Text marker_at(Text text)
{
    static const char *const markers[] = {
        "<tool_call>",   "</tool_call>", "<|tool_call|>",  "<|/tool_call|>", "<|tool_call>",
        "<tool_call|>",  "<|\"|>",       "<|python_tag|>", "[TOOL_CALLS]",   "[ARGS]",
        "<think>",       "</think>",     "[THINK]",        "[/THINK]",       "<|channel>",
        "<channel|>",    "[CALL_ID]",    HARMONY_START,    HARMONY_CHANNEL,  HARMONY_CONSTRAIN,
        HARMONY_MESSAGE, HARMONY_END,
    };

    for (size_t index = 0; index < COUNT_OF(markers); index++) {
        Text marker = text_of(markers[index]);

        if (text_starts_with(text, marker)) {
            return marker;
        }
    }
    return text_of("");
}

bool marker_find_token(Text marker, const Vocabulary *vocabulary, uint32_t *token)
{
    const TokenTable *added = &vocabulary->added;

    for (size_t index = 0; index < added->count; index++) {
        TokenBytes entry = added->tokens[index];
        Text spelling = {added->bytes + entry.offset, entry.size + entry.special_size};

        if (text_equals(spelling, marker)) {
            *token = vocabulary->added_ids[index];
            return true;
        }
    }
    return false;
}

bool marker_is_known(Text marker, Text source, const Vocabulary *vocabulary)
{
    return (source.size > 0 &&
            memmem(source.data, source.size, marker.data, marker.size) != NULL) ||
           (vocabulary != NULL && marker_find_token(marker, vocabulary, &(uint32_t){0}));
}
