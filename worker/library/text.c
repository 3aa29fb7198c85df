#include <string.h>

#include "worker/library/library.h"

/* The host's array for a result. */
typedef struct {
    void *items;
    size_t item_size;
    size_t capacity;
    size_t *count;
} Destination;

static Status check_arguments(const pl_model *model, const void *input, size_t input_size,
                              const Destination *destination)
{
    TRY(require(model, "model"));
    TRY(require(destination->count, "the result's size"));
    *destination->count = 0;
    return input_size > 0 ? require(input, "the input") : success();
}

static Status hand_over(const void *items, size_t count, const Destination *destination)
{
    *destination->count = count;

    if (count > (destination->items != NULL ? destination->capacity : 0)) {
        return failure(STATUS_OUT_OF_RANGE, "the result needs a capacity of %zu", count);
    }
    if (count > 0) {
        memcpy(destination->items, items, count * destination->item_size);
    }
    return success();
}

pl_status pl_tokenize(pl_model *model, const char *text, size_t text_size, bool add_special_tokens,
                      uint32_t *tokens, size_t capacity, size_t *token_count)
{
    Destination destination = {tokens, sizeof *tokens, capacity, token_count};
    IdList result = {0};

    Status status = check_arguments(model, text, text_size, &destination);
    if (!failed(status)) {
        status = model_encode(&model->model, (Text){text, text_size}, add_special_tokens, &result);
    }
    if (!failed(status)) {
        status = hand_over(result.items, result.count, &destination);
    }
    id_list_free(&result);
    return to_public(status);
}

pl_status pl_detokenize(pl_model *model, const uint32_t *tokens, size_t token_count, char *text,
                        size_t capacity, size_t *text_size)
{
    Destination destination = {text, 1, capacity, text_size};
    Buffer result = {0};

    Status status = check_arguments(model, tokens, token_count, &destination);
    if (!failed(status)) {
        status = model_decode(&model->model, tokens, token_count, SPECIAL_SKIP, &result);
    }
    if (!failed(status)) {
        status = hand_over(result.data, result.size, &destination);
    }
    buffer_free(&result);
    return to_public(status);
}
