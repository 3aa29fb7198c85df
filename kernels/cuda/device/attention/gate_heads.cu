/* The gates on attention's output. The kernels that attend have no registers to spare for them. */
#include "kernels/cuda/device/attention/attention.cuh"

namespace
{

constexpr uint32_t THREADS = 256;

/* A block for each [token, share of the columns]. */
__global__ void __launch_bounds__(THREADS) gate_heads(ARGUMENTS(GateHeadsLaunch) job)
{
    admit_and_await();

    size_t token = blockIdx.x;
    uint32_t column = blockIdx.y * THREADS + threadIdx.x;
    if (column >= job.output.width) {
        return;
    }

    size_t head = column / job.head_size;
    float gate = job.projected[token * job.projected_width + (head + 1) * job.head_size + column];
    float value = job.ungated[token * job.output.width + column];

    /* A spare row sees no keys. Its zeros must stay finite, even if its gates are NaN. */
    store_activation(job.output, token, column, value == 0 ? value : value / (1 + expf(-gate)));
}

} // namespace

cudaError_t launch_gate_heads(const GateHeadsLaunch *gate, Queue queue)
{
    dim3 grid(gate->count, pieces(gate->output.width, THREADS));

    return launch(gate_heads, grid, THREADS, gate, queue);
}
