#include "worker/text/tokenizer/stages.h"

#include <string.h>

Status steps_collect(const json_t *stage, const char *list_name, Steps *steps)
{
    const json_t *pending[MAX_STEPS] = {stage};
    size_t pending_count = stage != NULL;

    while (pending_count > 0) {
        const json_t *step = pending[--pending_count];
        const json_t *children = json_field(step, list_name);
        bool is_sequence = json_field_is(step, "type", "Sequence");

        if (is_sequence && !json_is_array(children)) {
            return json_wrong_field(step, list_name, "a list");
        }
        if (steps->count + pending_count + (is_sequence ? json_array_size(children) : 1) >
            MAX_STEPS) {
            return failure(STATUS_UNIMPLEMENTED, "more than %d steps", MAX_STEPS);
        }

        if (!is_sequence) {
            steps->items[steps->count++] = step;
            continue;
        }
        for (size_t index = json_array_size(children); index > 0; index--) {
            pending[pending_count++] = json_array_get(children, index - 1);
        }
    }
    return success();
}

Status copy_string_field(const json_t *object, const char *name, Buffer *copy)
{
    Text text = json_text(json_field(object, name));

    if (text.size == 0) {
        return json_wrong_field(object, name, "a string that is not empty");
    }
    return buffer_append(copy, text.data, text.size);
}

Status append_replacing(Buffer *output, Text text, Text pattern, Text replacement)
{
    size_t copied = 0;

    for (size_t offset = 0, turn = 0; offset + pattern.size <= text.size; turn++) {
        TRY_CANCELLATION(turn);
        if (text.data[offset] != pattern.data[0] ||
            memcmp(text.data + offset, pattern.data, pattern.size) != 0) {
            offset++;
            continue;
        }
        TRY(buffer_append(output, text.data + copied, offset - copied));
        TRY(buffer_append(output, replacement.data, replacement.size));
        offset += pattern.size;
        copied = offset;
    }
    return buffer_append(output, text.data + copied, text.size - copied);
}
