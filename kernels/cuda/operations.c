/* The host's side of every operation but the projections. */
#include "kernels/cuda/state.h"

enum {
    /* With 8 KV heads, this many splits in a batch give each processor of an H100 16 warps. */
    SPLITS_THAT_FILL = 256,
    MIN_SPLITS = 8, /* So that one long sequence does not hold up many short ones. */
    MAX_SPLITS = 64,
};

static uint32_t splits_for(size_t rows)
{
    return (uint32_t)smaller(larger(SPLITS_THAT_FILL / rows, MIN_SPLITS), MAX_SPLITS);
}

size_t cuda_most_splits(size_t rows)
{
    return larger(SPLITS_THAT_FILL, rows * MIN_SPLITS);
}

/* A projection will read these rows next, so they are also written as cuBLAS wants them. */
static Activations for_projection(Cuda *cuda, float *values, size_t width)
{
    bool narrows = cuda->limits.weight_dtype != DTYPE_F32;

    cuda->narrowed_from = narrows ? values : NULL;
    return (Activations){values, narrows ? cuda->narrow : NULL, cuda->limits.weight_dtype,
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

    cuda_note_launch(cuda, launch_embed(&launch, cuda->pass_stream));
}

void cuda_rotations(Backend *backend, const Rotations *rotations)
{
    Cuda *cuda = cuda_of(backend);
    RotationsLaunch launch = {cuda->plan.token_list, cuda->plan.tokens.count, *rotations};

    cuda_note_launch(cuda, launch_rotations(&launch, cuda->pass_stream));
}

void cuda_norm(Backend *backend, const Norm *norm)
{
    Cuda *cuda = cuda_of(backend);
    NormLaunch launch = {
        .count = cuda->plan.tokens.count,
        .sites = sites_with_extras(cuda, &cuda->plan.tokens),
        .norm = *norm,
        .output = for_projection(cuda, norm->values, norm->width),
    };

    cuda_note_launch(cuda, launch_norm(&launch, cuda->pass_stream));
}

void cuda_gate(Backend *backend, const Gate *gate)
{
    Cuda *cuda = cuda_of(backend);
    GateLaunch launch = {cuda->plan.tokens.count, gate->input,
                         for_projection(cuda, gate->output, gate->width)};

    cuda_note_launch(cuda, launch_gate(&launch, cuda->pass_stream));
}

void cuda_gather(Backend *backend, const Gather *gather)
{
    Cuda *cuda = cuda_of(backend);
    CopyLaunch launch = {cuda->plan.outputs.count, cuda->plan.output_tokens, gather->input,
                         for_projection(cuda, gather->output, gather->width)};

    cuda_note_launch(cuda, launch_copy(&launch, cuda->pass_stream));
}

void cuda_sample(Backend *backend, const Sample *sample)
{
    Cuda *cuda = cuda_of(backend);
    SampleLaunch launch = {cuda->plan.outputs.count,     cuda->plan.samplers, sample->logits,
                           (uint32_t)sample->vocab_size, cuda->adjusted,      cuda->sampled};

    cuda_note_launch(cuda, launch_sample(&launch, cuda->pass_stream));
}

static KvLayer layer_of(const KvPool *pool, size_t layer)
{
    size_t layer_size = cuda_page_size(pool) / pool->layer_count * pool->page_count;

    return (KvLayer){(char *)pool->memory.data + layer * layer_size, pool->dtype,
                     (uint32_t)pool->head_count, (uint32_t)pool->head_size};
}

static void rotate_and_store(Cuda *cuda, const Attention *attention)
{
    StoreLaunch launch = {
        .tokens = cuda->plan.token_list,
        .count = cuda->plan.tokens.count,
        .sites = sites_with_extras(cuda, &cuda->plan.tokens),
        .kv = layer_of(attention->pool, attention->layer),
        .pages = cuda->plan.pages,
        .query_heads = (uint32_t)attention->query_heads,
        .query_norm = attention->query_norm,
        .key_norm = attention->key_norm,
        .epsilon = attention->epsilon,
        .rotations = attention->rotations,
        .projected = attention->projected,
    };

    cuda_note_launch(cuda, launch_rotate_and_store(&launch, cuda->pass_stream));
}

void cuda_attention(Backend *backend, const Attention *attention)
{
    Cuda *cuda = cuda_of(backend);
    const DevicePlan *plan = &cuda->plan;
    size_t width = attention->query_heads * attention->pool->head_size;
    AttendLaunch launch = {
        .tokens = plan->token_list,
        .count = plan->tokens.count,
        .kv = layer_of(attention->pool, attention->layer),
        .pages = plan->pages,
        .query_heads = (uint32_t)attention->query_heads,
        .window = (uint32_t)attention->window,
        .projected = attention->projected,
        .output = for_projection(cuda, attention->output, width),
        .partial_sums = cuda->partial_sums,
        .partial_softmax = cuda->partial_softmax,
    };

    rotate_and_store(cuda, attention);
    if (!suits_tensor_cores(&launch.kv)) {
        cuda_note_launch(cuda, launch_attend_any(&launch, cuda->pass_stream));
        return;
    }

    if (plan->prefilled_count > 0) {
        launch.runs = plan->prefilled;
        launch.count = plan->prefilled_count;
        cuda_note_launch(cuda, launch_attend_prefill(&launch, cuda->pass_stream));
    }
    if (plan->decoded_count > 0) {
        launch.runs = plan->decoded;
        launch.count = plan->decoded_count;
        launch.splits = splits_for(plan->decoded_count);
        cuda_note_launch(cuda, launch_attend_decode(&launch, cuda->pass_stream));
    }
}
