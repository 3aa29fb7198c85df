/* The host's side of a gated delta net. */
#include "kernels/cuda/device/recurrence/launches.h"
#include "kernels/cuda/state.h"

void cuda_recurrence(Backend *backend, const Recurrence *recurrence)
{
    Cuda *cuda = cuda_of(backend);
    size_t width = recurrence->net.value_heads * recurrence->net.value_size;
    RecurrenceLaunch launch = {
        .layer = layer_states(recurrence, cuda->plan.pages),
        .rows = cuda->plan.state_rows,
        .row_count = cuda->plan.state_row_count,
        .tokens = cuda->plan.token_list,
        .token_count = cuda->plan.tokens.count,
        .conv = recurrence->conv,
        .a_log = recurrence->a_log,
        .dt_bias = recurrence->dt_bias,
        .sums = recurrence->output,
        .z = recurrence->z,
        .sites = sites_with_extras(cuda, &cuda->plan.tokens),
        .norm = recurrence->norm,
        .epsilon = recurrence->epsilon,
        .output = cuda_projection_input(cuda, recurrence->output, width),
    };

    cuda_note_launch(cuda, launch_recur(&launch, cuda_queue(cuda)));
    cuda_note_launch(cuda, launch_finish_recurrence(&launch, cuda_queue(cuda)));
}
