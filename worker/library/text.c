#include <string.h>

#include "worker/library/library.h"

/* The host's array for a result. */
typedef struct {
    void *items;
    size_t item_size;
    size_t capacity;
    size_t *count;
} Destination;

static Status check_arguments(const pl_model *model, const pl_adapter *adapter, const void *input,
                              size_t input_size, const Destination *destination)
{
    TRY(require(model, "model"));
    TRY(require(destination->count, "the result's size"));
    *destination->count = 0;
    TRY(check_adapter(model, adapter));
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

pl_status pl_tokenize_with_adapter(pl_model *model, const pl_adapter *adapter, const char *text,
                                   size_t text_size, bool add_special_tokens, uint32_t *tokens,
                                   size_t capacity, size_t *token_count)
{
    Destination destination = {tokens, sizeof *tokens, capacity, token_count};
    IdList result = {0};

    Status status = check_arguments(model, adapter, text, text_size, &destination);
    if (!failed(status)) {
        status = text_format_encode(format_of(model, adapter), (Text){text, text_size},
                                    add_special_tokens, &result);
    }
    if (!failed(status)) {
        status = hand_over(result.items, result.count, &destination);
    }
    id_list_free(&result);
    return to_public(status);
}

pl_status pl_detokenize_with_adapter(pl_model *model, const pl_adapter *adapter,
                                     const uint32_t *tokens, size_t token_count, char *text,
                                     size_t capacity, size_t *text_size)
{
    Destination destination = {text, 1, capacity, text_size};
    Buffer result = {0};

    Status status = check_arguments(model, adapter, tokens, token_count, &destination);
    if (!failed(status)) {
        status = model_decode(&model->model, format_of(model, adapter),
                              (TokenSet){tokens, token_count}, SPECIAL_SKIP, &result);
    }
    if (!failed(status)) {
        status = hand_over(result.data, result.size, &destination);
    }
    buffer_free(&result);
    return to_public(status);
}

pl_status pl_tokenize(pl_model *model, const char *text, size_t text_size, bool add_special_tokens,
                      uint32_t *tokens, size_t capacity, size_t *token_count)
{
    return pl_tokenize_with_adapter(model, NULL, text, text_size, add_special_tokens, tokens,
                                    capacity, token_count);
}

pl_status pl_detokenize(pl_model *model, const uint32_t *tokens, size_t token_count, char *text,
                        size_t capacity, size_t *text_size)
{
    return pl_detokenize_with_adapter(model, NULL, tokens, token_count, text, capacity, text_size);
}
