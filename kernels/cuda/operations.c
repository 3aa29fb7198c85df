/* The host's side of the operations that treat each row on its own. */
#include "kernels/cuda/state.h"

/* In a whole pass nothing reads the floats, so they are not written. */
Activations cuda_projection_input(Cuda *cuda, float *values, size_t width)
{
    if (!cuda_is_narrow(cuda)) {
        return (Activations){values, .width = (uint32_t)width};
    }

    cuda->narrowed = (Narrowed){values, cuda->narrow_tokens};
    return (Activations){cuda->computation.is_whole_model ? NULL : values, cuda->narrow_tokens,
                         cuda->limits.input_dtype, (uint32_t)width};
}

Activations cuda_written_input(const Cuda *cuda, const float *values, size_t width)
{
    if (cuda->narrowed.values != values) {
        return (Activations){(float *)values, .width = (uint32_t)width};
    }
    return (Activations){NULL, cuda->narrowed.lines, cuda->limits.input_dtype, (uint32_t)width};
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
        .scale = embed->scale,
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
    const DeviceBatch *batch = norm->is_for_outputs ? &cuda->plan.outputs : &cuda->plan.tokens;
    NormLaunch launch = {
        .count = batch->count,
        .sites = sites_with_extras(cuda, batch),
        .norm = *norm,
        .output = norm->keeps_floats ? (Activations){norm->values, .width = (uint32_t)norm->width}
                                     : cuda_projection_input(cuda, norm->values, norm->width),
    };

    /* Lines that were narrowed from this memory earlier are now out of date. */
    if (norm->keeps_floats && cuda->narrowed.values == norm->values) {
        cuda->narrowed = (Narrowed){0};
    }
    cuda_note_launch(cuda, launch_norm(&launch, cuda_queue(cuda)));
}

void cuda_gate(Backend *backend, const Gate *gate)
{
    Cuda *cuda = cuda_of(backend);
    GateLaunch launch = {
        .count = cuda_device_batch(cuda, gate->batch)->count,
        .tokens = cuda_is_for_outputs(cuda, gate->batch) ? cuda->plan.output_tokens : NULL,
        .gate = *gate,
        .output = cuda_projection_input(cuda, gate->output, gate->width),
    };

    launch.gate.batch = NULL; /* A kernel must be given no host pointer. */
    cuda_note_launch(cuda, launch_gate(&launch, cuda_queue(cuda)));
}

void cuda_merge(Backend *backend, const Merge *merge)
{
    Cuda *cuda = cuda_of(backend);
    const DeviceBatch *batch = cuda_device_batch(cuda, merge->batch);
    MergeLaunch launch = {batch->count, sites_with_extras(cuda, batch), *merge};

    launch.merge.batch = NULL;
    cuda->narrowed = (Narrowed){0};
    cuda_note_launch(cuda, launch_merge(&launch, cuda_queue(cuda)));
}

void cuda_gather(Backend *backend, const Gather *gather)
{
    Cuda *cuda = cuda_of(backend);
    uint32_t width = (uint32_t)gather->width;
    CopyLaunch launch = {cuda->plan.outputs.count, cuda->plan.output_tokens,
                         .input = {(float *)gather->input, .width = width},
                         .output = {gather->output, .width = width}};

    cuda_note_launch(cuda, launch_copy(&launch, cuda_queue(cuda)));
}

void cuda_scale_logits(Backend *backend, const ScaleLogits *scale)
{
    Cuda *cuda = cuda_of(backend);
    ScaleLaunch launch = {cuda->plan.outputs.count, *scale};

    cuda_note_launch(cuda, launch_scale_logits(&launch, cuda_queue(cuda)));
}

void cuda_read_out(Backend *backend, const ReadOut *read_out)
{
    Cuda *cuda = cuda_of(backend);
    ReadOutLaunch launch = {cuda->plan.read_count, cuda->plan.reads, *read_out};

    cuda_note_launch(cuda, launch_read_out(&launch, cuda_queue(cuda)));
}
