/* Input: a safetensors file. */
#include "loader/files/safetensors.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Safetensors index = {0};
    bool is_valid = succeeded(safetensors_parse((Text){(const char *)data, size}, &index));

    for (size_t number = 0; is_valid && number < index.count; number++) {
        const SafetensorsEntry *entry = &index.entries[number];
        Tensor tensor;

        demand(entry->offset <= size && entry->size <= size - entry->offset);
        if (succeeded(safetensors_describe(entry, &tensor))) {
            succeeded(check_finite(entry->name, &tensor,
                                   (TensorRows){data + entry->offset, 0, tensor.rows}));
        }
    }
    safetensors_free(&index);
    return 0;
}
