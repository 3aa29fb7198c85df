/* Puts one token's key and value in their page. */
#include "kernels/cpu/simd/simd.h"
#include "kernels/cpu/simd/vector.h"

INLINE void store(DType dtype, const KvHead *head, size_t slot, const float *key,
                  const float *value)
{
    size_t size = dtype_size(dtype);
    size_t block = slot / PAGE_TOKENS * head->block_size;
    size_t token = slot % PAGE_TOKENS;
    char *key_lane = head->keys + block + lane_slot(dtype, token) * size;
    char *value_line = head->values + block + token * line_size(dtype);

    for (size_t first = 0; first < head->head_size; first += LANES) {
        size_t count = smaller(LANES, head->head_size - first);
        float narrowed[LANES];

        vector_store_line(dtype, narrowed, vector_load_up_to(key + first, count));
        for (size_t lane = 0; lane < count; lane++) {
            memcpy(key_lane + (first + lane) * line_size(dtype),
                   (const char *)narrowed + lane_slot(dtype, lane) * size, size);
        }

        vector_store_line(dtype, value_line + first * line_size(dtype),
                          vector_load_up_to(value + first, count));
    }
}

void SIMD(store_kv)(const KvHead *head, size_t slot, const float *key, const float *value)
{
    SPECIALISE(store, head->dtype, head, slot, key, value);
}
