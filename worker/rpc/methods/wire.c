#include "worker/rpc/methods/wire.h"

#include <string.h>

#include "common/utf8.h"

Status string_from_wire(ProtobufCBinaryData bytes, const char *field, size_t longest, char *string)
{
    Text text = text_from_wire(bytes);

    if (text.size > longest) {
        return failure(STATUS_INVALID_ARGUMENT, "'%s' is over the limit of %zu bytes", field,
                       longest);
    }
    if (utf8_valid_prefix(text.data, text.size) < text.size ||
        memchr(text.data, '\0', text.size) != NULL) {
        return failure(STATUS_INVALID_ARGUMENT, "'%s' must be valid UTF-8 without NUL", field);
    }

    memcpy(string, text.data, text.size);
    string[text.size] = '\0';
    return success();
}

Sampling sampling_from_wire(const Wire__Sampling *sampling)
{
    if (sampling == NULL) {
        return (Sampling){0};
    }
    return (Sampling){
        .temperature = sampling->temperature,
        .top_k = sampling->top_k,
        .top_p = sampling->top_p,
        .min_p = sampling->min_p,
        .has_seed = sampling->seeding_case == WIRE__SAMPLING__SEEDING_SEED,
        .seed = sampling->seed,
    };
}
