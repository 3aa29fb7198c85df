/*
 * What follows the steps of a gated delta net. The first blocks normalise and gate the heads' sums.
 * In the others, each thread saves one channel of one row, which no block reads any longer.
 */
#include "kernels/cuda/device/recurrence/launches.h"
#include "kernels/cuda/device/sites.cuh"

namespace
{

constexpr uint32_t THREADS = 128;
constexpr uint32_t HEAD_LANES = MAX_DELTA_SIZE / PACK;
constexpr uint32_t MOST_SAVES = 1 + MAX_ROW_CHECKPOINTS;

HOST_AND_DEVICE uint32_t output_blocks(const RecurrenceLaunch &job)
{
    return pieces(job.token_count * job.layer.value_heads, THREADS / HEAD_LANES);
}

HOST_AND_DEVICE uint32_t inputs_of_token(const LayerStates &layer)
{
    return layer.channel_count + 2 * layer.value_heads;
}

/* A token that pads the pass has no sums, and gets zeros. */
DEVICE void write_output(const RecurrenceLaunch &job)
{
    uint32_t size = job.layer.value_size;
    uint32_t among_all = blockIdx.x * (THREADS / HEAD_LANES) + threadIdx.x / HEAD_LANES;
    uint32_t token = among_all / job.layer.value_heads;
    uint32_t element = threadIdx.x % HEAD_LANES * PACK;
    uint32_t column = among_all % job.layer.value_heads * size + element;
    uint32_t width = job.output.width;
    bool exists = token < job.token_count && element < size;
    bool is_real = exists && job.tokens[token].page_table != NO_PAGES;
    Floats values =
        is_real ? load_floats(job.sums + (size_t)token * width, column, width) : Floats{};
    float squares = 0;

    UNROLL
    for (float value : values.at) {
        squares = fmaf(value, value, squares);
    }
    float scale = 1 / sqrtf(across_lanes<HEAD_LANES>(squares, Add{}) / (float)size + job.epsilon);

    if (is_real) {
        Floats gains = load_floats(row_vector(job.sites, token, job.norm), element, size);

        UNROLL
        for (uint32_t index = 0; index < PACK; index++) {
            values.at[index] = values.at[index] * scale * gains.at[index];
        }
        values = gated(ACTIVATION_SILU,
                       load_floats(job.z.first + token * job.z.stride, column, width), values);
    }
    if (exists) {
        store_activations(job.output, token, column, values);
    }
}

/* All histories are read before any is written, because one save may overwrite the source. */
DEVICE void save_histories(const LayerStates &layer, const StateRow &row, uint32_t channel)
{
    constexpr uint32_t LONGEST = MAX_CONV_WIDTH - 1;
    float histories[MOST_SAVES * LONGEST];
    auto is_saved = [&](uint32_t index) {
        return index / LONGEST < row.save_count && index % LONGEST < layer.history_length;
    };

    UNROLL
    for (uint32_t index = 0; index < MOST_SAVES * LONGEST; index++) {
        const float *input =
            is_saved(index)
                ? conv_input(&layer, &row, row.saves[index / LONGEST].after + index % LONGEST,
                             channel)
                : nullptr;
        histories[index] = input != nullptr ? *input : 0;
    }
    UNROLL
    for (uint32_t index = 0; index < MOST_SAVES * LONGEST; index++) {
        if (is_saved(index)) {
            *state_history(&layer, row.saves[index / LONGEST].state, index % LONGEST, channel) =
                histories[index];
        }
    }
}

DEVICE void save_inputs(const RecurrenceLaunch &job, uint32_t block)
{
    const LayerStates &layer = job.layer;
    uint32_t row_blocks = pieces(inputs_of_token(layer), THREADS);
    uint32_t index = block % row_blocks * THREADS + threadIdx.x;
    StateRow row = job.rows[block / row_blocks];

    if (index < layer.channel_count) {
        save_histories(layer, row, index);
    }
    if (row.stores_inputs && index < inputs_of_token(layer)) {
        for (uint32_t token = 0; token < row.token_count; token++) {
            *waiting_input(&layer, &row, token, index) = *own_input(&layer, &row, token, index);
        }
    }
}

__global__ void __launch_bounds__(THREADS) finish_recurrence(ARGUMENTS(RecurrenceLaunch) job)
{
    admit_and_await();

    if (blockIdx.x < output_blocks(job)) {
        write_output(job);
    } else {
        save_inputs(job, blockIdx.x - output_blocks(job));
    }
}

} // namespace

cudaError_t launch_finish_recurrence(const RecurrenceLaunch *job, Queue queue)
{
    uint32_t saving_blocks = job->row_count * pieces(inputs_of_token(job->layer), THREADS);

    return launch(finish_recurrence, output_blocks(*job) + saving_blocks, THREADS, job, queue);
}
