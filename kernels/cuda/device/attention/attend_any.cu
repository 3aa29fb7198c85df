/*
 * Attention for any head size and KV type, in float32 throughout, without tensor cores. A token has
 * blocks of its own, so its bits do not depend on the others.
 */
#include "kernels/cuda/device/attention/attention.cuh"
#include "kernels/cuda/device/attention/fp8.cuh"

namespace
{

constexpr uint32_t THREADS = 128;
constexpr uint32_t THREAD_DIMENSIONS = MAX_HEAD_SIZE / THREADS;

/* Softmax's numerator for a score that is `below` the largest, before scaling. */
DEVICE float softmax_weight(float below, const Attending &attend)
{
    return exp2f(below * attend.score_scale);
}

DEVICE const float *query_of(const AttendAnyLaunch &any, size_t token, size_t head)
{
    return any.projected + token * any.projected_width + head * any.query_stride;
}

DEVICE uint16_t scale_of(const LayerPages &kv, const char *part, uint32_t token)
{
    return *(const uint16_t *)(part + scale_offset(kv.head_size, token));
}

/* `part` has a page's keys, and `token` counts from the start of that page. */
template <DType TYPE>
DEVICE Pack<TYPE> load_key(const LayerPages &kv, const char *part, uint32_t token, uint32_t column)
{
    if (TYPE == DTYPE_F16 && kv.is_fp8) {
        uint2 codes = *(const uint2 *)(part + code_offset(token, column));
        uint4 words = widen_pack(codes.x, codes.y, scale_of(kv, part, token));

        return {{words.x, words.y, words.z, words.w}};
    }
    return load_pack<TYPE>(part, token * padded(kv.head_size) + column, true);
}

DEVICE float load_value(const LayerPages &kv, const char *part, uint32_t token, uint32_t dimension)
{
    if (kv.is_fp8) {
        uint8_t code = part[code_offset(token, dimension)];

        return widen(DTYPE_F16, widen_pair(code, scale_of(kv, part, token)));
    }
    return load_element(kv.dtype, part, token * padded(kv.head_size) + dimension);
}

template <DType TYPE>
DEVICE float score_key(const LayerPages &kv, const char *part, uint32_t token, const float *query)
{
    float score = 0;

    for (uint32_t column = 0; column < kv.head_size; column += PACK) {
        score = add_dot(score, load_key<TYPE>(kv, part, token, column),
                        load_floats(query, column, kv.head_size));
    }
    return score;
}

/* A block for each [token, query head]. Threads take a key each, and then some dimensions each. */
__global__ void __launch_bounds__(THREADS, 4) attend_any(ARGUMENTS(AttendAnyLaunch) any)
{
    __shared__ float weights[THREADS];
    __shared__ const char *value_parts[THREADS];

    admit_and_await();

    const Attending &attend = any.attend;
    const LayerPages &kv = attend.kv;
    Token token = any.tokens[blockIdx.x];
    const float *query = query_of(any, blockIdx.x, blockIdx.y);
    uint32_t kv_head = blockIdx.y / attend.group;
    uint32_t end = token.page_table != NO_PAGES ? token.position + 1 : 0;

    float sums[THREAD_DIMENSIONS] = {};
    float largest = NO_SCORE;
    float total = 0;

    for (uint32_t first = keys_in_view(attend, token.position).first; first < end;
         first += THREADS) {
        uint32_t key = first + threadIdx.x;
        uint32_t page = 0;
        float score = -INFINITY;

        if (key < end) {
            page = attend.pages[token.page_table + key / PAGE_TOKENS];
            with_dtype(kv.dtype, [&](auto type) {
                score = score_key<type.value>(kv, kv_part(&kv, page, kv_head, KEYS),
                                              key % PAGE_TOKENS, query);
            });
            score = attend.cap > 0 ? capped(score, attend.cap / attend.score_scale) : score;
        }

        /*
         * The barriers in across_block also keep the last round's reads ahead of the writes below.
         */
        float new_largest = fmaxf(largest, across_block(score, Larger{}));
        float fading = softmax_weight(largest - new_largest, attend);

        largest = new_largest;
        weights[threadIdx.x] = softmax_weight(score - largest, attend);
        value_parts[threadIdx.x] = kv_part(&kv, page, kv_head, VALUES);
        __syncthreads();

        total *= fading;
        for (float &sum : sums) {
            sum *= fading;
        }
        for (uint32_t index = 0; index < min(THREADS, end - first); index++) {
            const char *values = value_parts[index];

            total += weights[index];

            UNROLL
            for (uint32_t own = 0; own < THREAD_DIMENSIONS; own++) {
                uint32_t dimension = own * THREADS + threadIdx.x;
                if (dimension < kv.head_size) {
                    sums[own] += weights[index] *
                                 load_value(kv, values, (first + index) % PAGE_TOKENS, dimension);
                }
            }
        }
    }
    total = total_with_sink(attend, {blockIdx.x, blockIdx.y}, largest * attend.score_scale, total);

    UNROLL
    for (uint32_t own = 0; own < THREAD_DIMENSIONS; own++) {
        uint32_t dimension = own * THREADS + threadIdx.x;
        if (dimension < kv.head_size) {
            store_activation(attend.output, blockIdx.x, blockIdx.y * kv.head_size + dimension,
                             end > 0 ? sums[own] / total : 0);
        }
    }
}

} // namespace

cudaError_t launch_attend_any(const AttendAnyLaunch *any, Queue queue)
{
    return launch(attend_any, dim3(any->count, any->attend.query_heads), THREADS, any, queue);
}
