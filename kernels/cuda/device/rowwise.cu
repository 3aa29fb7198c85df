/* The operations that treat each row on its own. */
#include "kernels/cuda/device/sites.cuh"

namespace
{

constexpr uint32_t THREADS = 128;

struct Line {
    const Matrix *matrix;
    size_t row;
};

DEVICE Line embedding_of(const Matrix &table, const AdapterSite *site, uint32_t token)
{
    if (site == nullptr) {
        return {&table, token};
    }

    for (size_t row = 0; row < site->token_rows.rows; row++) {
        if (site->token_ids[row] == token) {
            return {&site->token_rows, row};
        }
    }
    return {site->weight.data != nullptr ? &site->weight : &table, token};
}

DEVICE float adapt_embedding(const AdapterSite &site, uint32_t token, uint32_t column, float value)
{
    const Matrix &lora_a = site.lora_a;
    const Matrix &lora_b = site.lora_b;

    for (size_t rank = 0; rank < lora_a.rows; rank++) {
        float shrunk =
            load_element(lora_a.dtype, lora_a.data, rank * padded(lora_a.columns) + token);
        value += site.scale * shrunk *
                 load_element(lora_b.dtype, lora_b.data, rank * padded(lora_b.rows) + column);
    }
    return site.gain != nullptr ? value * site.gain[column] : value;
}

__global__ void __launch_bounds__(THREADS) embed_tokens(ARGUMENTS(EmbedLaunch) embed)
{
    admit_and_await();

    uint32_t row = blockIdx.x;
    uint32_t column = blockIdx.y * THREADS + threadIdx.x;
    size_t width = embed.table.columns;
    if (column >= width) {
        return;
    }

    uint32_t token = embed.tokens[row].id;
    const AdapterSite *site = row_site(embed.sites, row, embed.site);
    Line line = embedding_of(embed.table, site, token);
    float value =
        load_element(line.matrix->dtype, line.matrix->data, line.row * padded(width) + column);

    embed.output[row * width + column] =
        site != nullptr ? adapt_embedding(*site, token, column, value) : value;
}

__global__ void __launch_bounds__(WARP) compute_rotations(ARGUMENTS(RotationsLaunch) job)
{
    admit_and_await();

    const Rotations &rotations = job.rotations;
    float *output = rotations.output + blockIdx.x * rotations.head_size;
    size_t pairs = rotations.head_size / 2;

    for (size_t pair = threadIdx.x; pair < pairs; pair += WARP) {
        /* The angle is rounded to float, as in training. */
        double angle = (float)job.tokens[blockIdx.x].position * rotations.frequencies[pair];
        double sine = 0;
        double cosine = 0;

        sincospi(angle * M_1_PI, &sine, &cosine);
        output[pair] = (float)cosine * rotations.amplitude;
        output[pairs + pair] = (float)sine * rotations.amplitude;
    }
}

/* A thread reads back only what it wrote itself. */
__global__ void __launch_bounds__(MAX_BLOCK) add_and_normalize(ARGUMENTS(NormLaunch) job)
{
    admit_and_await();

    size_t row = blockIdx.x;
    uint32_t width = job.output.width;
    float *residual = job.norm.residual + row * width;
    const float *weight = row_vector(job.sites, blockIdx.x, job.norm.weight);
    float squares = 0;

    for (uint32_t column = threadIdx.x * PACK; column < width; column += blockDim.x * PACK) {
        Floats sum = load_floats(residual, column, width);
        Floats added = load_floats(job.norm.values + row * width, column, job.norm.add ? width : 0);

        UNROLL
        for (uint32_t index = 0; index < PACK; index++) {
            sum.at[index] += added.at[index];
            squares = fmaf(sum.at[index], sum.at[index], squares);
        }
        store_floats(residual, column, width, sum);
    }

    float scale = 1 / sqrtf(across_block(squares, Add{}) / (float)width + job.norm.epsilon);

    for (uint32_t column = threadIdx.x * PACK; column < width; column += blockDim.x * PACK) {
        Floats values = load_floats(residual, column, width);
        Floats gains = load_floats(weight, column, width);

        UNROLL
        for (uint32_t index = 0; index < PACK; index++) {
            values.at[index] = values.at[index] * scale * gains.at[index];
        }
        store_activations(job.output, row, column, values);
    }
}

/* A block for each [row, share of the columns]. */
__global__ void __launch_bounds__(THREADS) copy_rows(ARGUMENTS(CopyLaunch) copy)
{
    admit_and_await();

    size_t source = copy.rows != nullptr ? copy.rows[blockIdx.x] : blockIdx.x;
    uint32_t column = (blockIdx.y * THREADS + threadIdx.x) * PACK;
    if (column >= copy.output.width) {
        return;
    }

    Floats values = load_activations(copy.input, source, column);
    DType dtype = copy.output.narrow_dtype;

    UNROLL
    for (float &value : values.at) {
        value -= copy.takes_remainder ? widen(dtype, narrow(dtype, value)) : 0;
    }
    store_activations(copy.output, blockIdx.x, column, values);
}

} // namespace

cudaError_t launch_embed(const EmbedLaunch *embed, Queue queue)
{
    dim3 grid(embed->count, pieces((uint32_t)embed->table.columns, THREADS));

    return launch(embed_tokens, grid, THREADS, embed, queue);
}

cudaError_t launch_rotations(const RotationsLaunch *rotations, Queue queue)
{
    return launch(compute_rotations, rotations->count, WARP, rotations, queue);
}

cudaError_t launch_norm(const NormLaunch *norm, Queue queue)
{
    return launch(add_and_normalize, norm->count, threads_for(norm->output.width), norm, queue);
}

cudaError_t launch_copy(const CopyLaunch *copy, Queue queue)
{
    dim3 grid(copy->count, pieces(copy->output.width, THREADS * PACK));

    return launch(copy_rows, grid, THREADS, copy, queue);
}
