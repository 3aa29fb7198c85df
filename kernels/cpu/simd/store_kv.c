/* Puts one token's key and value in their page. */
#include "kernels/cpu/simd/simd.h"
#include "kernels/cpu/simd/vector.h"
#include "kernels/fp8.h"

INLINE void store(DType dtype, const KvHead *head, size_t slot, const float *key,
                  const float *value)
{
    size_t size = dtype_size(dtype);
    size_t block = slot / PAGE_TOKENS * head->page_size;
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

INLINE Register register_magnitude(Register value)
{
    return (Register)((RegisterBits)value & 0x7FFFFFFF);
}

INLINE Vector vector_magnitude(Vector value)
{
    RETURN_EACH(register_magnitude(value.at[index]));
}

/* Returns the largest magnitude, or NaN unless all of the numbers are finite. */
static float peak_of(const float *numbers, size_t count)
{
    Vector peaks = vector_broadcast(0);
    Vector zeros = vector_broadcast(0);
    float lanes[LANES];

    for (size_t first = 0; first < count; first += LANES) {
        Vector some = vector_load_up_to(numbers + first, count - first);

        peaks = vector_maximum(vector_magnitude(some), peaks);
        zeros = vector_multiply_add(some, vector_broadcast(0), zeros);
    }
    vector_store(lanes, peaks);
    return largest_of(lanes, LANES) + vector_sum(zeros);
}

/* Returns the code that widens nearest to each lane, with ties to even. NaN gets the largest. */
INLINE RegisterBits register_round_to_fp8(Register value)
{
    Register magnitude = register_magnitude(value);
    magnitude = register_select((RegisterBits)(magnitude < FP8_WIDENED_LARGEST), magnitude,
                                register_broadcast(FP8_WIDENED_LARGEST));

    /* A normal code is the float's exponent with f16's bias, and 3 bits of its mantissa. */
    RegisterBits bits = (RegisterBits)magnitude - ((127 - 15) << 23);
    RegisterBits normal = (bits + 0x7FFFF + (bits >> 20 & 1)) >> 20;

    /* Next to 64 a float's last place is 2^-17, the step between subnormal codes. */
    RegisterBits subnormal = (RegisterBits)(magnitude + 64) - bits_of_float(64);
    RegisterBits is_normal = (RegisterBits)(magnitude >= 0x1p-14F);

    return (normal & is_normal) | (subnormal & ~is_normal) | ((RegisterBits)value >> 24 & 0x80);
}

/* The distances between codes in a block, in bytes. */
typedef struct {
    size_t token;
    size_t lane; /* This is for neighbouring dimensions, within a run of LANES. */
} Strides;

static void store_fp8(char *block, size_t token, Strides strides, const float *numbers,
                      size_t count)
{
    char *scales = block + kv_scales_offset(count);

    dtype_store(DTYPE_F16, scales, token, fp8_scale(peak_of(numbers, count)));
    Vector scale = vector_broadcast(dtype_load(DTYPE_F16, scales, token));

    for (size_t first = 0; first < count; first += LANES) {
        Vector scaled = vector_divide(vector_load_up_to(numbers + first, count - first), scale);
        uint8_t *target = (uint8_t *)block + first * PAGE_TOKENS + token * strides.token;

        for (size_t index = 0; index < REGISTERS; index++) {
            RegisterBits codes = register_round_to_fp8(scaled.at[index]);

            for (size_t lane = 0; lane < REGISTER_LANES; lane++) {
                target[(index * REGISTER_LANES + lane) * strides.lane] = (uint8_t)codes[lane];
            }
        }
    }
}

void SIMD(store_kv)(const KvHead *head, size_t slot, const float *key, const float *value)
{
    if (!head->is_fp8) {
        SPECIALISE(store, head->dtype, head, slot, key, value);
        return;
    }

    size_t block = slot / PAGE_TOKENS * head->page_size;
    size_t token = slot % PAGE_TOKENS;

    store_fp8(head->keys + block, token, (Strides){1, LANES}, key, head->head_size);
    store_fp8(head->values + block, token, (Strides){LANES, 1}, value, head->head_size);
}
