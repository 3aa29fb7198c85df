/* Head norms, RoPE and the write to the KV pool, in one pass over the projections. */
#include "kernels/cuda/device/attention/attention.cuh"
#include "kernels/cuda/device/sites.cuh"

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

DEVICE bool overflows(DType dtype, const float *values, uint32_t size)
{
    float largest = dtype_traits(dtype).largest;
    float count = 0;

    for (uint32_t index = this_lane(); index < size; index += WARP) {
        count += fabsf(values[index]) <= largest ? 0.0F : 1.0F;
    }
    return across_lanes(count, Add{}) > 0;
}

/*
 * A tile multiplies later tokens' values by zero, so an infinite value would put NaN into pages
 * that the prefix cache shares. So the token's key is spoilt instead, which affects only the tokens
 * that see it.
 */
DEVICE void store_key_and_value(const StoreLaunch &store, size_t line_of_key, const float *key)
{
    const KvLayer &kv = store.kv;
    const float *value = key + (size_t)kv.head_count * kv.head_size;
    size_t line = padded(kv.head_size);
    size_t key_start = line_of_key * line;
    size_t value_start = key_start + PAGE_TOKENS * line;
    bool is_spoilt = overflows(kv.dtype, value, kv.head_size);

    rotate(store, key, store.key_norm, [&](uint32_t index, float rotated) {
        store_element(kv.dtype, kv.data, key_start + index, is_spoilt ? NAN : rotated);
    });
    if (kv.head_size + this_lane() < line) {
        store_element(kv.dtype, kv.data, key_start + kv.head_size + this_lane(), 0);
    }
    for (uint32_t index = this_lane(); index < kv.head_size; index += WARP) {
        store_element(kv.dtype, kv.data, value_start + index, is_spoilt ? 0 : value[index]);
    }
}

DEVICE void store_query(const StoreLaunch &store, uint32_t head, float *query)
{
    size_t start = ((size_t)blockIdx.x * store.query_heads + head) * store.kv.head_size;
    float scale = store.score_scale;

    rotate(store, query, store.query_norm, [&](uint32_t index, float rotated) {
        if (store.narrow_queries != nullptr) {
            store_element(store.kv.dtype, store.narrow_queries, start + index, rotated * scale);
        } else {
            query[index] = rotated;
        }
    });
}

/* A warp for each query head and each KV head of each token. */
__global__ void __launch_bounds__(WARPS *WARP, 8) rotate_and_store(ARGUMENTS(StoreLaunch) store)
{
    admit_next_kernel();

    Token token = store.tokens[blockIdx.x];
    uint32_t head = blockIdx.y * WARPS + this_warp();
    bool has_work = token.page_table != NO_PAGES && head < store.query_heads + store.kv.head_count;
    uint32_t page = has_work ? store.pages[token.page_table + token.position / PAGE_TOKENS] : 0;

    await_earlier_kernels();
    if (!has_work) {
        return;
    }

    size_t heads = store.query_heads + 2 * store.kv.head_count;
    float *values = store.projected + (blockIdx.x * heads + head) * store.kv.head_size;

    if (head < store.query_heads) {
        store_query(store, head, values);
    } else {
        size_t line = key_line(&store.kv, page, head - store.query_heads);
        store_key_and_value(store, line + token.position % PAGE_TOKENS, values);
    }
}

} // namespace

cudaError_t launch_rotate_and_store(const StoreLaunch *store, Queue queue)
{
    dim3 grid(store->count, pieces(store->query_heads + store->kv.head_count, WARPS));

    return launch(rotate_and_store, grid, WARPS * WARP, store, queue);
}
