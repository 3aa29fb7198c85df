/* The experts' products in float32. This plain kernel is for accuracy, and not for speed. */
#include "kernels/cuda/device/codes.cuh"
#include "kernels/cuda/device/experts/launches.h"

namespace
{

constexpr uint32_t WARPS = 4;
constexpr uint32_t THREADS = WARPS * WARP;
constexpr uint32_t WARP_OUTPUTS = EXPERT_WIDTH_UNIT / WARPS;
constexpr uint32_t ROWS_AT_ONCE = 4;

DEVICE void multiply_rows(const Product &product, size_t line, size_t first_row, uint32_t count,
                          float *output)
{
    const float *input = (const float *)product.input + first_row * product.input_stride;
    float sums[ROWS_AT_ONCE] = {};

    for (uint32_t column = this_lane(); column < product.weights.columns; column += WARP) {
        float weight = load_weight(product.weights, line, column);

        UNROLL
        for (size_t row = 0; row < ROWS_AT_ONCE; row++) {
            sums[row] = fmaf(weight, row < count ? input[row * product.input_stride + column] : 0,
                             sums[row]);
        }
    }

    UNROLL
    for (size_t row = 0; row < ROWS_AT_ONCE; row++) {
        float sum = row < count ? across_lanes(sums[row], Add{}) : 0;

        if (row < count && this_lane() == 0) {
            output[(first_row + row) * product.output_stride] = sum;
        }
    }
}

/* A block for each [16 outputs, group, part]. A warp computes one output at a time. */
__global__ void __launch_bounds__(THREADS, 4) float_groups(ARGUMENTS(GroupedProduct) grouped)
{
    admit_and_await();

    Tile group = grouped.groups[blockIdx.y];
    uint32_t first = blockIdx.x * EXPERT_WIDTH_UNIT + this_warp() * WARP_OUTPUTS;

    for (uint32_t output = first; output < first + WARP_OUTPUTS; output++) {
        for (uint32_t done = 0; done < group.count; done += ROWS_AT_ONCE) {
            multiply_rows(grouped.product, first_line_of(&grouped, group, blockIdx.z) + output,
                          group.first + done, group.count - done,
                          grouped.product.output + (blockIdx.z * grouped.expert_outputs + output));
        }
    }
}

} // namespace

cudaError_t launch_float_groups(const GroupedProduct *grouped, Queue queue)
{
    dim3 grid(grouped->expert_outputs / EXPERT_WIDTH_UNIT, grouped->group_count,
              grouped->part_count);

    return launch(float_groups, grid, THREADS, grouped, queue);
}
