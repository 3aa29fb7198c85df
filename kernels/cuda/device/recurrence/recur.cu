/*
 * The steps of a gated delta net. A block keeps some columns of one head's matrix in registers for
 * all of a row's steps, and each column is shared by 8 lanes. In memory, a strip is [column, key].
 *
 * For each chunk of steps, the block first convolves its own queries, keys and values into shared
 * memory. Blocks of one head repeat that work, so that none of them waits for another.
 */
#include "kernels/cuda/device/packs.cuh"
#include "kernels/cuda/device/recurrence/launches.h"

namespace
{

constexpr uint32_t COLUMN_LANES = 8;
constexpr uint32_t MOST_COLUMNS = 2 * STRIP_COLUMNS;
constexpr uint32_t CHUNK_STEPS = 16;

/* A quad is four neighbouring elements of a key. The lanes of a column take quads in turn. */
constexpr uint32_t QUAD = 4;
constexpr uint32_t LANE_QUADS = MAX_DELTA_SIZE / QUAD / COLUMN_LANES;

/* A lane's share of a query, a key or a column. It has zeros past the key's size. */
struct Share {
    float4 at[LANE_QUADS];
};

struct Chunk {
    alignas(sizeof(float4)) float vectors[HEAD_VALUE][CHUNK_STEPS][MAX_DELTA_SIZE];
    float values[CHUNK_STEPS][MOST_COLUMNS];
    float decays[CHUNK_STEPS];
    float rates[CHUNK_STEPS]; /* sigmoid(b) */
};

/* What a block works on. Its columns count through all heads. */
struct Work {
    const RecurrenceLaunch &job;
    StateRow row;
    uint32_t head;
    uint32_t first_column;
    uint32_t column_count;
};

struct Steps {
    uint32_t first;
    uint32_t count;
};

DEVICE uint32_t own_element(uint32_t quad)
{
    return (quad * COLUMN_LANES + threadIdx.x % COLUMN_LANES) * QUAD;
}

DEVICE Share load_share(const float *vector, uint32_t size)
{
    Share share;

    UNROLL
    for (uint32_t quad = 0; quad < LANE_QUADS; quad++) {
        uint32_t element = own_element(quad);
        share.at[quad] = element < size ? *(const float4 *)(vector + element) : float4{};
    }
    return share;
}

DEVICE void store_share(float *vector, uint32_t size, const Share &share)
{
    UNROLL
    for (uint32_t quad = 0; quad < LANE_QUADS; quad++) {
        if (own_element(quad) < size) {
            *(float4 *)(vector + own_element(quad)) = share.at[quad];
        }
    }
}

/* The whole warp must call it. */
DEVICE float dot(const Share &first, const Share &second)
{
    float4 sums = {};

    UNROLL
    for (uint32_t quad = 0; quad < LANE_QUADS; quad++) {
        const float4 &one = first.at[quad];
        const float4 &other = second.at[quad];

        sums = {fmaf(one.x, other.x, sums.x), fmaf(one.y, other.y, sums.y),
                fmaf(one.z, other.z, sums.z), fmaf(one.w, other.w, sums.w)};
    }
    return across_lanes<COLUMN_LANES>((sums.x + sums.y) + (sums.z + sums.w), Add{});
}

DEVICE Share scaled(Share share, float factor)
{
    UNROLL
    for (float4 &quad : share.at) {
        quad = {quad.x * factor, quad.y * factor, quad.z * factor, quad.w * factor};
    }
    return share;
}

DEVICE Share add_multiple(Share sum, const Share &share, float factor)
{
    UNROLL
    for (uint32_t quad = 0; quad < LANE_QUADS; quad++) {
        const float4 &added = share.at[quad];
        float4 &to = sum.at[quad];

        to = {fmaf(added.x, factor, to.x), fmaf(added.y, factor, to.y), fmaf(added.z, factor, to.z),
              fmaf(added.w, factor, to.w)};
    }
    return sum;
}

/*
 * Convolves one channel over the steps. All inputs are loaded first, so that their latencies
 * overlap. A narrower convolution has zeros for its oldest taps.
 */
DEVICE void convolve(const Work &work, Steps steps, uint32_t channel, float *output,
                     uint32_t output_stride)
{
    constexpr uint32_t OLDER = MAX_CONV_WIDTH - 1;
    const LayerStates &layer = work.job.layer;
    uint32_t missing = OLDER - layer.history_length;
    float weights[MAX_CONV_WIDTH];
    float inputs[OLDER + CHUNK_STEPS];

    UNROLL
    for (uint32_t tap = 0; tap < MAX_CONV_WIDTH; tap++) {
        weights[tap] =
            tap >= missing ? work.job.conv[(tap - missing) * layer.channel_count + channel] : 0;
    }
    UNROLL
    for (uint32_t index = 0; index < OLDER + CHUNK_STEPS; index++) {
        const float *input =
            index >= missing && index < OLDER + steps.count
                ? conv_input(&layer, &work.row, steps.first + index - missing, channel)
                : nullptr;
        inputs[index] = input != nullptr ? *input : 0;
    }

    UNROLL
    for (uint32_t step = 0; step < CHUNK_STEPS; step++) {
        if (step < steps.count) {
            float sum = 0;

            UNROLL
            for (uint32_t tap = 0; tap < MAX_CONV_WIDTH; tap++) {
                sum = fmaf(weights[tap], tap >= missing ? inputs[step + tap] : 0, sum);
            }
            output[(size_t)step * output_stride] = sum / (1 + expf(-sum));
        }
    }
}

DEVICE void compute_gates(const Work &work, uint32_t step, float &decay, float &rate)
{
    const LayerStates &layer = work.job.layer;
    uint32_t index_of_b = layer.channel_count + work.head;
    float b = *step_input(&layer, &work.row, step, index_of_b);
    float a = *step_input(&layer, &work.row, step, index_of_b + layer.value_heads) +
              work.job.dt_bias[work.head];

    rate = 1 / (1 + expf(-b));
    decay = expf(-expf(work.job.a_log[work.head]) * (a > SOFTPLUS_LIMIT ? a : log1pf(expf(a))));
}

DEVICE void fill_chunk(const Work &work, Steps steps, Chunk &chunk)
{
    const LayerStates &layer = work.job.layer;
    uint32_t size = layer.key_size;
    uint32_t from_end = blockDim.x - 1 - threadIdx.x; /* The last warp has the least else to do. */

    if (from_end < steps.count) {
        compute_gates(work, steps.first + from_end, chunk.decays[from_end], chunk.rates[from_end]);
    }

    NO_UNROLL
    for (uint32_t index = threadIdx.x; index < 2 * size + work.column_count; index += blockDim.x) {
        HeadPart part = index < size ? HEAD_QUERY : index < 2 * size ? HEAD_KEY : HEAD_VALUE;
        uint32_t element = index - part * size;
        bool is_value = part == HEAD_VALUE;
        uint32_t first = is_value ? head_channel(&layer, 0, part) + work.first_column
                                  : head_channel(&layer, work.head, part);

        convolve(work, steps, first + element,
                 is_value ? &chunk.values[0][element] : &chunk.vectors[part][0][element],
                 is_value ? MOST_COLUMNS : (uint32_t)MAX_DELTA_SIZE);
    }
}

/* This also pads the queries and keys with zeros. Each takes as many lanes as a column does. */
DEVICE void normalize_chunk(const Work &work, Steps steps, Chunk &chunk)
{
    uint32_t size = work.job.layer.key_size;

    for (uint32_t first = this_warp() * (WARP / COLUMN_LANES); first < 2 * steps.count;
         first += work.column_count) {
        uint32_t index = first + this_lane() / COLUMN_LANES;
        bool exists = index < 2 * steps.count;
        float *vector = chunk.vectors[index % 2][index / 2];
        Share share = load_share(vector, exists ? size : 0);
        float length = index % 2 == HEAD_QUERY ? 1 / sqrtf((float)size) : 1;
        float scale = length / sqrtf(dot(share, share) + UNIT_EPSILON);

        store_share(vector, exists ? MAX_DELTA_SIZE : 0, scaled(share, scale));
    }
}

DEVICE uint32_t own_column(const Work &work)
{
    return work.first_column + threadIdx.x / COLUMN_LANES;
}

DEVICE float *column_in(const Work &work, uint32_t state)
{
    uint32_t in_strip = own_column(work) % STRIP_COLUMNS;

    return state_strip(&work.job.layer, state, own_column(work) - in_strip) +
           (size_t)in_strip * work.job.layer.key_size;
}

/* Makes the saves that are due after this many steps, and returns when the next one is. */
DEVICE uint32_t save_column(const Work &work, uint32_t steps, const Share &column)
{
    const StateRow &row = work.job.rows[blockIdx.y];
    uint32_t next = UINT32_MAX;

    NO_UNROLL
    for (uint32_t index = 0; index < row.save_count; index++) {
        StateSave save = row.saves[index];

        if (save.after == steps) {
            store_share(column_in(work, save.state), work.job.layer.key_size, column);
        }
        next = save.after > steps ? min(next, save.after) : next;
    }
    return next;
}

/* A step's output and the next step's S^T k are summed together, so their shuffles overlap. */
DEVICE void take_steps(const Work &work, Steps steps, const Chunk &chunk, Share &column,
                       uint32_t &next_save)
{
    const StateRow &row = work.row;
    Share key = load_share(chunk.vectors[HEAD_KEY][0], MAX_DELTA_SIZE);
    float recalled = dot(column, key);

    NO_UNROLL
    for (uint32_t index = 0; index < steps.count; index++) {
        uint32_t step = steps.first + index;
        float decay = chunk.decays[index];
        float error = chunk.values[index][threadIdx.x / COLUMN_LANES] - recalled * decay;

        column = add_multiple(scaled(column, decay), key, error * chunk.rates[index]);
        key = load_share(chunk.vectors[HEAD_KEY][min(index + 1, steps.count - 1)], MAX_DELTA_SIZE);
        recalled = dot(column, key);

        float sum = dot(column, load_share(chunk.vectors[HEAD_QUERY][index], MAX_DELTA_SIZE));
        if (step >= row.confirmed && threadIdx.x % COLUMN_LANES == 0) {
            size_t token = row.first_token + step - row.confirmed;
            work.job.sums[token * work.job.output.width + own_column(work)] = sum;
        }
        if (step + 1 == next_save) {
            next_save = save_column(work, next_save, column);
        }
    }
}

/* The source is from an earlier pass, so it is loaded before the wait. */
__global__ void __launch_bounds__(MOST_COLUMNS *COLUMN_LANES, 3)
    recur(ARGUMENTS(RecurrenceLaunch) job)
{
    __shared__ Chunk chunk;
    uint32_t column_count = blockDim.x / COLUMN_LANES;
    uint32_t first_column = blockIdx.x * column_count;
    Work work = {job, job.rows[blockIdx.y], first_column / job.layer.value_size, first_column,
                 column_count};
    uint32_t step_count = work.row.confirmed + work.row.token_count;

    admit_next_kernel();
    if (step_count == 0) {
        return;
    }

    Share column = work.row.source != NO_STATE
                       ? load_share(column_in(work, work.row.source), job.layer.key_size)
                       : Share{};
    await_earlier_kernels();

    uint32_t next_save = save_column(work, 0, column);
    for (uint32_t first = 0; first < step_count; first += CHUNK_STEPS) {
        Steps steps = {first, min(CHUNK_STEPS, step_count - first)};

        fill_chunk(work, steps, chunk);
        __syncthreads();
        normalize_chunk(work, steps, chunk);
        __syncthreads();
        take_steps(work, steps, chunk, column, next_save);
        __syncthreads();
    }
}

} // namespace

/* Wider blocks repeat less work, and are used once there are enough of them to fill the card. */
cudaError_t launch_recur(const RecurrenceLaunch *job, Queue queue)
{
    uint32_t width = job->output.width;
    bool is_wide = job->layer.value_size % MOST_COLUMNS == 0 &&
                   job->row_count * (width / MOST_COLUMNS) >= 2 * queue.processors;
    uint32_t columns = is_wide ? MOST_COLUMNS : (uint32_t)STRIP_COLUMNS;

    return launch(recur, dim3(width / columns, job->row_count), columns * COLUMN_LANES, job, queue);
}
