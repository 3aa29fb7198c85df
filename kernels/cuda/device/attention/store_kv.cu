/* Head norms, RoPE and the write to the KV pool, in one pass over the projections. */
#include <cuda_fp8.h>

#include "kernels/cuda/device/attention/attention.cuh"
#include "kernels/fp8.h"

namespace
{

constexpr uint32_t WARPS = 4;

DEVICE float norm_scale(const float *head, uint32_t size, float epsilon)
{
    float squares = 0;

    for (uint32_t index = this_lane(); index < size; index += WARP) {
        squares = fmaf(head[index], head[index], squares);
    }
    return 1 / sqrtf(across_lanes(squares, Add{}) / (float)size + epsilon);
}

/* Gives each element of the result to `write`. Element i pairs with i + rotary_size / 2. */
template <typename Write>
DEVICE void rotate(const StoreLaunch &store, const float *head, SiteVector norm, Write write)
{
    uint32_t size = store.kv.head_size;
    uint32_t pairs = store.rotary_size / 2;
    const float *rotation = store.rotations + (size_t)blockIdx.x * store.rotary_size;
    const float *weight = row_vector(store.sites, blockIdx.x, norm);
    float scale = weight != nullptr ? norm_scale(head, size, store.epsilon) : 1;

    for (uint32_t pair = this_lane(); pair < pairs; pair += WARP) {
        float low = weight != nullptr ? head[pair] * scale * weight[pair] : head[pair];
        float high = weight != nullptr ? head[pairs + pair] * scale * weight[pairs + pair]
                                       : head[pairs + pair];
        float cosine = rotation[pair];
        float sine = rotation[pairs + pair];

        write(pair, low * cosine - high * sine);
        write(pairs + pair, high * cosine + low * sine);
    }
    for (uint32_t index = store.rotary_size + this_lane(); index < size; index += WARP) {
        write(index, weight != nullptr ? head[index] * scale * weight[index] : head[index]);
    }
}

/* A head times a factor. Below, `Head` is either this or a plain pointer. */
struct ScaledHead {
    const float *numbers;
    float factor;

    DEVICE float operator[](uint32_t index) const
    {
        return numbers[index] * factor;
    }
};

/* Returns the largest magnitude among a head's numbers. NaN counts as infinite. */
template <typename Head> DEVICE float peak_of(Head numbers, uint32_t size)
{
    float peak = 0;

    for (uint32_t index = this_lane(); index < size; index += WARP) {
        peak = isnan(numbers[index]) ? INFINITY : fmaxf(peak, fabsf(numbers[index]));
    }
    return across_lanes(peak, Larger{});
}

/* Where one token's key and value of a KV head go. */
struct Slot {
    char *keys;
    char *values;
    uint32_t token; /* It counts from the start of the page. */
};

/*
 * A tile multiplies later tokens' values by zero, so an infinite value would put NaN into pages
 * that the prefix cache shares. So the token's key is spoilt instead, which affects only the tokens
 * that see it.
 */
template <typename Head>
DEVICE void store_lines(const StoreLaunch &store, Slot slot, const float *key, Head value)
{
    const LayerPages &kv = store.kv;
    size_t line = padded(kv.head_size);
    size_t start = slot.token * line;
    bool is_spoilt = peak_of(value, kv.head_size) > dtype_traits(kv.dtype).largest;

    rotate(store, key, store.key_norm, [&](uint32_t index, float rotated) {
        store_element(kv.dtype, slot.keys, start + index, is_spoilt ? NAN : rotated);
    });
    if (kv.head_size + this_lane() < line) {
        store_element(kv.dtype, slot.keys, start + kv.head_size + this_lane(), 0);
    }
    for (uint32_t index = this_lane(); index < kv.head_size; index += WARP) {
        store_element(kv.dtype, slot.values, start + index, is_spoilt ? 0 : value[index]);
    }
}

template <typename Head> DEVICE float rounded_scale(Head numbers, uint32_t size)
{
    return widen(DTYPE_F16, narrow(DTYPE_F16, fp8_scale(peak_of(numbers, size))));
}

/* Every code widens to a finite number, so with a scale of zero the codes do not matter. */
template <typename Head>
DEVICE void store_codes(char *part, uint32_t token, Head numbers, uint32_t size, float scale)
{
    for (uint32_t index = this_lane(); index < padded_codes(size); index += WARP) {
        float scaled = index < size ? numbers[index] / scale / FP8_WIDENED_UNIT : 0;

        part[code_offset(token, index)] =
            (char)__nv_cvt_float_to_fp8(scaled, __NV_SATFINITE, __NV_E4M3);
    }
    if (this_lane() == 0) {
        store_element(DTYPE_F16, part + scale_offset(size, token), 0, scale);
    }
}

/*
 * As in store_lines, a value that would widen to infinity spoils its key instead. The value goes
 * first, because it may be the very numbers that are then rotated in place.
 */
template <typename Head>
DEVICE void store_fp8(const StoreLaunch &store, Slot slot, float *key, Head value)
{
    uint32_t size = store.kv.head_size;
    float value_scale = rounded_scale(value, size);
    bool is_spoilt = value_scale * FP8_WIDENED_LARGEST > dtype_traits(DTYPE_F16).largest;

    store_codes(slot.values, slot.token, value, size, is_spoilt ? 0 : value_scale);
    __syncwarp();
    rotate(store, key, store.key_norm,
           [&](uint32_t index, float rotated) { key[index] = rotated; });
    __syncwarp();

    float key_scale = rounded_scale(key, size);
    store_codes(slot.keys, slot.token, key, size, is_spoilt ? NAN : key_scale);
}

template <typename Head>
DEVICE void store_key_and_value(const StoreLaunch &store, Slot slot, float *key, Head value)
{
    if (store.kv.is_fp8) {
        store_fp8(store, slot, key, value);
    } else {
        store_lines(store, slot, key, value);
    }
}

DEVICE void store_kv_head(const StoreLaunch &store, Slot slot, float *key)
{
    const float *value = key + store.value_distance;

    if (store.normalizes_values) {
        float factor = norm_scale(value, store.kv.head_size, store.epsilon);

        store_key_and_value(store, slot, key, ScaledHead{value, factor});
    } else {
        store_key_and_value(store, slot, key, value);
    }
}

DEVICE void store_query(const StoreLaunch &store, uint32_t head, float *query, float factor)
{
    size_t start = ((size_t)blockIdx.x * store.query_heads + head) * store.kv.head_size;
    float scale = store.score_scale * factor;

    rotate(store, query, store.query_norm, [&](uint32_t index, float rotated) {
        if (store.narrow_queries != nullptr) {
            store_element(store.kv.dtype, store.narrow_queries, start + index, rotated * scale);
        } else {
            query[index] = rotated * factor;
        }
    });
}

/* A warp for each query head and each stored KV head of each token. */
__global__ void __launch_bounds__(WARPS *WARP, 8) rotate_and_store(ARGUMENTS(StoreLaunch) store)
{
    admit_next_kernel();

    Token token = store.tokens[blockIdx.x];
    uint32_t head = blockIdx.y * WARPS + this_warp();
    bool has_work = token.page_table != NO_PAGES && head < store.query_heads + store.stored_heads;
    uint32_t page = has_work ? store.pages[token.page_table + token.position / PAGE_TOKENS] : 0;

    await_earlier_kernels();
    if (!has_work) {
        return;
    }

    float *values = store.projected + (size_t)blockIdx.x * store.projected_width +
                    (size_t)min(head, store.query_heads) * store.query_stride;

    if (head < store.query_heads) {
        store_query(store, head, values, query_factor(store.query_growth, token.position));
    } else {
        uint32_t kv_head = head - store.query_heads;
        Slot slot = {kv_part(&store.kv, page, kv_head, KEYS),
                     kv_part(&store.kv, page, kv_head, VALUES), token.position % PAGE_TOKENS};

        store_kv_head(store, slot, values + (size_t)kv_head * store.kv.head_size);
    }
}

} // namespace

cudaError_t launch_rotate_and_store(const StoreLaunch *store, Queue queue)
{
    dim3 grid(store->count, pieces(store->query_heads + store->stored_heads, WARPS));

    return launch(rotate_and_store, grid, WARPS * WARP, store, queue);
}
