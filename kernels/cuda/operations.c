/* The host's side of the operations that treat each row on its own. */
#include "kernels/cuda/state.h"

/* A projection will read these rows next, so they are also written as cuBLAS wants them. */
Activations cuda_projection_input(Cuda *cuda, float *values, size_t width)
{
    bool narrows = cuda->limits.input_dtype != DTYPE_F32;

    cuda->narrowed_from = narrows ? values : NULL;
    return (Activations){values, narrows ? cuda->narrow : NULL, cuda->limits.input_dtype,
                         (uint32_t)width};
}

void cuda_embed(Backend *backend, const Embed *embed)
{
    Cuda *cuda = cuda_of(backend);
    EmbedLaunch launch = {
        .tokens = cuda->plan.token_list,
        .count = cuda->plan.tokens.count,
        .sites = cuda->plan.tokens.sites,
        .site = embed->site,
        .table = *embed->table,
        .output = embed->output,
    };

    cuda_note_launch(cuda, launch_embed(&launch, cuda_queue(cuda)));
}

void cuda_rotations(Backend *backend, const Rotations *rotations)
{
    Cuda *cuda = cuda_of(backend);
    RotationsLaunch launch = {cuda->plan.token_list, cuda->plan.tokens.count, *rotations};

    cuda_note_launch(cuda, launch_rotations(&launch, cuda_queue(cuda)));
}

void cuda_norm(Backend *backend, const Norm *norm)
{
    Cuda *cuda = cuda_of(backend);
    NormLaunch launch = {
        .count = cuda->plan.tokens.count,
        .sites = sites_with_extras(cuda, &cuda->plan.tokens),
        .norm = *norm,
        .output = cuda_projection_input(cuda, norm->values, norm->width),
    };

    cuda_note_launch(cuda, launch_norm(&launch, cuda_queue(cuda)));
}

void cuda_gather(Backend *backend, const Gather *gather)
{
    Cuda *cuda = cuda_of(backend);
    CopyLaunch launch = {cuda->plan.outputs.count, cuda->plan.output_tokens, gather->input,
                         cuda_projection_input(cuda, gather->output, gather->width)};

    cuda_note_launch(cuda, launch_copy(&launch, cuda_queue(cuda)));
}
