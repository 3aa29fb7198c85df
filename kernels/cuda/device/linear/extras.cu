/* What a projection has beyond its product and LoRA: own weights, DoRA's gain, a bias, a gate. */
#include "kernels/cuda/device/linear/projection.cuh"

namespace
{

constexpr uint32_t THREADS = 128;
constexpr uint32_t BLOCK_OUTPUTS = THREADS * PACK;

/* Blocks for rows without weights of their own have nothing to do, so there must not be many. */
constexpr uint32_t MOST_OWN_WEIGHT_BLOCKS = 4096;

template <DType TYPE>
DEVICE float dot_row(const Matrix &matrix, size_t row, const Activations &input)
{
    float sum = 0;

    for (uint32_t column = this_lane() * PACK; column < input.width; column += WARP * PACK) {
        sum = add_dot(sum, load_pack<TYPE>(matrix.data, row * padded(input.width) + column, true),
                      load_activations(input, blockIdx.x, column));
    }
    return across_lanes(sum, Add{});
}

/* A block for each [row, part, share of the outputs]; a warp computes one output at a time. */
__global__ void __launch_bounds__(THREADS) apply_own_weights(ARGUMENTS(RowsLaunch) rows)
{
    admit_and_await();

    const Projection &projection = rows.projection;
    const AdapterSite *site = row_site(rows.sites, blockIdx.x, projection.first_site + blockIdx.y);
    if (site == nullptr) {
        return;
    }

    const uint32_t *ids = site->token_ids;
    Matrix matrix = ids != nullptr ? site->token_rows : site->weight;
    float *output = output_row(projection, blockIdx.x, blockIdx.y);

    for (uint32_t row = blockIdx.z * THREADS / WARP + this_warp(); row < matrix.rows;
         row += gridDim.z * THREADS / WARP) {
        float sum = 0;

        with_dtype(matrix.dtype,
                   [&](auto type) { sum = dot_row<type.value>(matrix, row, projection.input); });
        if (this_lane() == 0) {
            output[ids != nullptr ? ids[row] : row] = sum;
        }
    }
}

DEVICE Floats finished_pack(const RowsLaunch &rows, uint32_t part, uint32_t column)
{
    const Projection &projection = rows.projection;
    uint32_t width = part_width(projection, part);
    Floats values = load_floats(output_row(projection, blockIdx.x, part), column, width);
    uint32_t expert = rows.experts != nullptr ? rows.experts[blockIdx.x] : 0;

    GainAndBias(projection, row_site(rows.sites, blockIdx.x, 0), part)
        .apply(values, expert, column, width);
    return values;
}

/* A block for each [row, part, share of the outputs]. A gate's two parts go together. */
__global__ void __launch_bounds__(THREADS) finish_rows(ARGUMENTS(RowsLaunch) rows)
{
    admit_and_await();

    const Projection &projection = rows.projection;
    uint32_t part = blockIdx.y;
    uint32_t width = part_width(projection, part);
    uint32_t column = blockIdx.z * BLOCK_OUTPUTS + threadIdx.x * PACK;
    if (column >= width) {
        return;
    }

    Floats values = finished_pack(rows, part, column);
    if (is_gated(projection)) {
        store_activations(projection.gated, blockIdx.x, column,
                          gated(projection, values, finished_pack(rows, 1, column)));
    } else {
        store_floats(output_row(projection, blockIdx.x, part), column, width, values);
    }
}

} // namespace

cudaError_t launch_own_weights(const RowsLaunch *rows, Queue queue)
{
    const Projection &projection = rows->projection;
    uint32_t wanted = pieces(projection.widest_part, WARP);
    uint32_t allowed = pieces(MOST_OWN_WEIGHT_BLOCKS, rows->count * projection.part_count);
    dim3 grid(rows->count, projection.part_count, wanted < allowed ? wanted : allowed);

    return launch(apply_own_weights, grid, THREADS, rows, queue);
}

cudaError_t launch_finish(const RowsLaunch *rows, Queue queue)
{
    const Projection &projection = rows->projection;
    dim3 grid(rows->count, is_gated(projection) ? 1 : projection.part_count,
              pieces(projection.widest_part, BLOCK_OUTPUTS));

    return launch(finish_rows, grid, THREADS, rows, queue);
}
