#include "worker/http/openai/routed_experts.h"

#include <string.h>

#include "worker/http/base64.h"

/* A file in NumPy's format 1.0 starts with these bytes. The last two say that 118 of text follow.
 */
#define NPY_PREFIX "\x93NUMPY\x01\x00\x76\x00"

enum {
    NPY_TEXT_SIZE = 118
};

static const ModelConfig *config_of(const Completion *completion)
{
    return &serving_engine_info(completion->serving)->model.config;
}

static RoutedExperts own_experts(const Completion *completion, size_t index)
{
    return routed_experts_in(&completion->choices[index].experts, config_of(completion));
}

/* Returns how many tokens' experts a choice takes from its prompt's first choice. */
static size_t shared_count(const Completion *completion, size_t index)
{
    const Prompt *prompts = completion->exchange.prompts.items;

    return prompts[index].experts.start -
           prompts[completion_first_choice(completion, index)].experts.start;
}

static RoutedExperts shared_experts(const Completion *completion, size_t index)
{
    return routed_experts_before(
        own_experts(completion, completion_first_choice(completion, index)),
        shared_count(completion, index));
}

bool completion_awaits_experts(const Completion *completion, size_t index)
{
    return completion->choices[index].finish != FINISH_NONE &&
           shared_experts(completion, index).token_count < shared_count(completion, index);
}

/* Appends each id as a little-endian integer of `id_size` bytes. */
static Status append_ids(Buffer *bytes, RoutedExperts experts, size_t id_size)
{
    size_t count = experts.token_count * experts.width;

    TRY(buffer_reserve(bytes, count * id_size));
    for (size_t index = 0; index < count; index++) {
        for (size_t byte = 0; byte < id_size; byte++) {
            bytes->data[bytes->size++] = (char)((uint32_t)experts.ids[index] >> (8 * byte));
        }
    }
    return success();
}

/* As in vLLM, an id takes one byte if that is enough for the model. */
static Status append_npy(const Completion *completion, size_t index, Buffer *bytes)
{
    const ModelConfig *config = config_of(completion);
    RoutedExperts shared = shared_experts(completion, index);
    RoutedExperts own = own_experts(completion, index);
    size_t id_size = config->mixture.count <= UINT8_MAX + 1 ? 1 : 2;
    char text[NPY_TEXT_SIZE];

    size_t size = (size_t)snprintf(
        text, sizeof text, "{'descr': '%s', 'fortran_order': False, 'shape': (%u, %u, %u), }",
        id_size == 1 ? "|u1" : "<u2", (unsigned)(shared.token_count + own.token_count),
        (unsigned)config->layer_count, (unsigned)config->mixture.chosen);
    memset(text + size, ' ', sizeof text - size);
    text[sizeof text - 1] = '\n';

    TRY(buffer_append(bytes, NPY_PREFIX, sizeof NPY_PREFIX - 1));
    TRY(buffer_append(bytes, text, sizeof text));
    TRY(append_ids(bytes, shared, id_size));
    return append_ids(bytes, own, id_size);
}

/* Takes the bytes. Returns NULL if `written` is a failure. */
static json_t *base64_string(Status written, Buffer *bytes)
{
    Buffer text = {0};
    Status status = failed(written) ? written : append_base64(&text, bytes->data, bytes->size);

    buffer_free(bytes);
    json_t *string = failed(status) ? NULL : json_stringn_nocheck(text.data, text.size);
    buffer_free(&text);
    return string;
}

json_t *completion_with_experts(const Completion *completion, size_t index, json_t *object)
{
    if (completion->parameters.common.experts.is_wanted &&
        completion->choices[index].finish != FINISH_NONE) {
        Buffer bytes = {0};
        Status written = append_npy(completion, index, &bytes);

        json_object_put(&object, text_of("routed_experts"), base64_string(written, &bytes));
    }
    return object;
}

json_t *completion_with_sglext(const Completion *completion, json_t *object)
{
    if (completion->parameters.returns_sglext) {
        Buffer bytes = {0};
        Status written = append_ids(&bytes, own_experts(completion, 0), sizeof(int32_t));

        json_object_put(&object, text_of("sglext"),
                        json_pack("{so}", "routed_experts", base64_string(written, &bytes)));
    }
    return object;
}
