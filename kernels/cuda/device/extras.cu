/* What a projection has beyond its product and LoRA: biases, DoRA's gain, and own weights. */
#include "kernels/cuda/device/sites.cuh"

namespace
{

constexpr uint32_t THREADS = 128;
constexpr uint32_t BLOCK_OUTPUTS = THREADS * PACK;

/* Blocks for rows without weights of their own have nothing to do, so there must not be many. */
constexpr uint32_t MOST_OWN_WEIGHT_BLOCKS = 4096;

template <DType TYPE> DEVICE float dot_row(const Matrix &matrix, size_t row, const float *input)
{
    auto width = (uint32_t)matrix.columns;
    float sum = 0;

    for (uint32_t column = this_lane() * PACK; column < width; column += WARP * PACK) {
        sum = add_dot(sum, load_pack<TYPE>(matrix.data, row * padded(width) + column, true),
                      load_floats(input, column, width));
    }
    return across_lanes(sum, Add{});
}

/* A block for each [row, part, share of the outputs]; a warp computes one output at a time. */
__global__ void __launch_bounds__(THREADS) apply_own_weights(ARGUMENTS(ExtrasLaunch) extras)
{
    admit_and_await();

    const Projection &projection = extras.projection;
    const AdapterSite *site =
        row_site(extras.sites, blockIdx.x, projection.first_site + blockIdx.y);
    if (site == nullptr) {
        return;
    }

    const uint32_t *ids = site->token_ids;
    Matrix matrix = ids != nullptr ? site->token_rows : site->weight;
    const float *input = input_row(projection, blockIdx.x);
    float *output = output_row(projection, blockIdx.x, blockIdx.y);

    for (uint32_t row = blockIdx.z * THREADS / WARP + this_warp(); row < matrix.rows;
         row += gridDim.z * THREADS / WARP) {
        float sum = 0;

        with_dtype(matrix.dtype, [&](auto type) { sum = dot_row<type.value>(matrix, row, input); });
        if (this_lane() == 0) {
            output[ids != nullptr ? ids[row] : row] = sum;
        }
    }
}

__global__ void __launch_bounds__(THREADS) apply_gain_and_bias(ARGUMENTS(ExtrasLaunch) extras)
{
    admit_and_await();

    const Projection &projection = extras.projection;
    uint32_t part = blockIdx.y;
    SiteVector biases = {extras.biases[part], projection.first_site + part};
    const AdapterSite *site = row_site(extras.sites, blockIdx.x, biases.site);
    const float *gain = site != nullptr ? site->gain : nullptr;
    const float *bias = row_vector(extras.sites, blockIdx.x, biases);
    if (gain == nullptr && bias == nullptr) {
        return;
    }

    uint32_t width = part_width(projection, part);
    uint32_t column = blockIdx.z * BLOCK_OUTPUTS + threadIdx.x * PACK;
    float *output = output_row(projection, blockIdx.x, part);
    Floats values = load_floats(output, column, width);
    Floats gains = load_floats(gain, column, gain != nullptr ? width : 0);
    Floats added = load_floats(bias, column, bias != nullptr ? width : 0);

    UNROLL
    for (uint32_t index = 0; index < PACK; index++) {
        values.at[index] =
            fmaf(values.at[index], gain != nullptr ? gains.at[index] : 1, added.at[index]);
    }
    store_floats(output, column, width, values);
}

} // namespace

cudaError_t launch_own_weights(const ExtrasLaunch *extras, Queue queue)
{
    const Projection &projection = extras->projection;
    uint32_t wanted = pieces(projection.widest_part, WARP);
    uint32_t allowed = pieces(MOST_OWN_WEIGHT_BLOCKS, extras->count * projection.part_count);
    dim3 grid(extras->count, projection.part_count, wanted < allowed ? wanted : allowed);

    return launch(apply_own_weights, grid, THREADS, extras, queue);
}

cudaError_t launch_gain_and_bias(const ExtrasLaunch *extras, Queue queue)
{
    const Projection &projection = extras->projection;
    dim3 grid(extras->count, projection.part_count, pieces(projection.widest_part, BLOCK_OUTPUTS));

    return launch(apply_gain_and_bias, grid, THREADS, extras, queue);
}
