/* The operations that treat each row on its own. */
#include "kernels/cuda/device/codes.cuh"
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
    float value = load_weight(*line.matrix, line.row, column);

    value = site != nullptr ? adapt_embedding(*site, token, column, value) : value;
    embed.output[row * width + column] = value * embed.scale;
}

__global__ void __launch_bounds__(WARP) compute_rotations(ARGUMENTS(RotationsLaunch) job)
{
    admit_and_await();

    const Rotations &rotations = job.rotations;
    float *output = rotations.output + blockIdx.x * rotations.rotary_size;
    size_t pairs = rotations.rotary_size / 2;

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

DEVICE float inverse_rms(float own_squares, uint32_t width, float epsilon)
{
    return 1 / sqrtf(across_block(own_squares, Add{}) / (float)width + epsilon);
}

/* Writes `values` to a row of `output`, times `scale` and `weight` if there is a weight. */
DEVICE void scale_row(const float *values, float scale, const float *weight,
                      const Activations &output, size_t row)
{
    uint32_t width = output.width;

    for (uint32_t column = threadIdx.x * PACK; column < width; column += blockDim.x * PACK) {
        Floats scaled = load_floats(values, column, width);

        if (weight != nullptr) {
            Floats gains = load_floats(weight, column, width);

            UNROLL
            for (uint32_t index = 0; index < PACK; index++) {
                scaled.at[index] = scaled.at[index] * scale * gains.at[index];
            }
        }
        store_activations(output, row, column, scaled);
    }
}

DEVICE void normalize_in_place(float *values, uint32_t width, float epsilon, const float *weight)
{
    float squares = 0;

    for (uint32_t column = threadIdx.x * PACK; column < width; column += blockDim.x * PACK) {
        for (float value : load_floats(values, column, width).at) {
            squares = fmaf(value, value, squares);
        }
    }
    scale_row(values, inverse_rms(squares, width, epsilon), weight,
              {values, nullptr, DTYPE_F32, width}, 0);
}

/* A thread reads back only what it wrote itself. */
__global__ void __launch_bounds__(MAX_BLOCK) add_and_normalize(ARGUMENTS(NormLaunch) job)
{
    admit_and_await();

    size_t row = blockIdx.x;
    uint32_t width = job.output.width;
    float *residual = job.norm.residual + row * width;
    float added_scale = job.norm.added_scale;
    float scalar = job.norm.scalar != nullptr && added_scale != 0 ? *job.norm.scalar : 1;
    float squares = 0;

    if (job.norm.post_weight.base != nullptr) {
        normalize_in_place(job.norm.values + row * width, width, job.norm.epsilon,
                           row_vector(job.sites, blockIdx.x, job.norm.post_weight));
    }

    for (uint32_t column = threadIdx.x * PACK; column < width; column += blockDim.x * PACK) {
        Floats sum = load_floats(residual, column, width);
        Floats added =
            load_floats(job.norm.values + row * width, column, added_scale != 0 ? width : 0);

        UNROLL
        for (uint32_t index = 0; index < PACK; index++) {
            sum.at[index] = (sum.at[index] + added.at[index] * added_scale) * scalar;
            squares = fmaf(sum.at[index], sum.at[index], squares);
        }
        store_floats(residual, column, width, sum);
    }
    scale_row(residual, inverse_rms(squares, width, job.norm.epsilon),
              row_vector(job.sites, blockIdx.x, job.norm.weight), job.output, row);
}

/* A block for each [row, share of the columns]. */
__global__ void __launch_bounds__(THREADS) gate_rows(ARGUMENTS(GateLaunch) job)
{
    admit_and_await();

    const Gate &gate = job.gate;
    size_t row = blockIdx.x;
    uint32_t width = job.output.width;
    uint32_t column = (blockIdx.y * THREADS + threadIdx.x) * PACK;
    if (column >= width) {
        return;
    }

    size_t token = job.tokens != nullptr ? job.tokens[row] : row;
    Floats gates = load_floats(gate.gates + row * width, column, width);
    Floats factors = load_floats(gate.factors + token * gate.factor_stride, column, width);
    store_activations(job.output, row, column, gated(gate.activation, gates, factors));
}

/* Normalises the run at `start` where it lies, and returns what it must still be multiplied by. */
DEVICE float prepare_term(const MergeLaunch &job, const Term &term, size_t start)
{
    if (term.norm.base != nullptr) {
        normalize_in_place(term.values + start, (uint32_t)job.merge.width, job.merge.epsilon,
                           row_vector(job.sites, blockIdx.x, term.norm));
    }
    return job.merge.scale / (term.gates != nullptr ? 1 + expf(-term.gates[blockIdx.x]) : 1);
}

/* A block for each [row, run]. A thread reads back only what it wrote itself. */
__global__ void __launch_bounds__(MAX_BLOCK) merge_terms(ARGUMENTS(MergeLaunch) job)
{
    admit_and_await();

    const Merge &merge = job.merge;
    uint32_t width = (uint32_t)merge.width;
    size_t start = (blockIdx.x * merge.run_count + blockIdx.y) * width;
    float first_scale = prepare_term(job, merge.terms[0], start);
    float second_scale = prepare_term(job, merge.terms[1], start);

    for (uint32_t column = threadIdx.x * PACK; column < width; column += blockDim.x * PACK) {
        Floats first = load_floats(merge.terms[0].values + start, column, width);
        Floats second = load_floats(merge.terms[1].values + start, column, width);

        UNROLL
        for (uint32_t index = 0; index < PACK; index++) {
            first.at[index] = fmaf(first.at[index], first_scale, second.at[index] * second_scale);
        }
        store_floats(merge.output + start, column, width, first);
    }
}

/* The columns past the row's end are loaded as zeros. */
DEVICE Floats load_reordered(const Activations &input, size_t row, uint32_t column,
                             const uint32_t *order)
{
    Floats values = {};

    UNROLL
    for (uint32_t index = 0; index < PACK; index++) {
        if (column + index >= input.width) {
            continue;
        }

        uint32_t source = order[column + index];
        values.at[index] = input.values != nullptr
                               ? input.values[row * input.width + source]
                               : load_element(input.narrow_dtype, input.narrow,
                                              row * padded(input.width) + source);
    }
    return values;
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

    Floats values = copy.columns != nullptr
                        ? load_reordered(copy.input, source, column, copy.columns)
                        : load_activations(copy.input, source, column);
    DType dtype = copy.output.narrow_dtype;

    UNROLL
    for (float &value : values.at) {
        value -= copy.takes_remainder ? widen(dtype, narrow(dtype, value)) : 0;
    }
    store_activations(copy.output, blockIdx.x, column, values);
}

/* A block for each [output, share of the vocabulary]. */
__global__ void __launch_bounds__(THREADS) scale_logits(ARGUMENTS(ScaleLaunch) job)
{
    admit_and_await();

    const ScaleLogits &scale = job.scale;
    float *logits = scale.logits + blockIdx.x * scale.vocab_size;
    uint32_t column = (blockIdx.y * THREADS + threadIdx.x) * PACK;
    Floats values = load_floats(logits, column, (uint32_t)scale.vocab_size);

    UNROLL
    for (float &value : values.at) {
        value = soft_cap(value * scale.scale, scale.cap);
    }
    store_floats(logits, column, (uint32_t)scale.vocab_size, values);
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

cudaError_t launch_gate(const GateLaunch *gate, Queue queue)
{
    dim3 grid(gate->count, pieces(gate->output.width, THREADS * PACK));

    return launch(gate_rows, grid, THREADS, gate, queue);
}

cudaError_t launch_merge(const MergeLaunch *merge, Queue queue)
{
    dim3 grid(merge->count, (uint32_t)merge->merge.run_count);

    return launch(merge_terms, grid, threads_for((uint32_t)merge->merge.width), merge, queue);
}

cudaError_t launch_copy(const CopyLaunch *copy, Queue queue)
{
    dim3 grid(copy->count, pieces(copy->output.width, THREADS * PACK));

    return launch(copy_rows, grid, THREADS, copy, queue);
}

cudaError_t launch_scale_logits(const ScaleLaunch *scale, Queue queue)
{
    dim3 grid(scale->count, pieces((uint32_t)scale->scale.vocab_size, THREADS * PACK));

    return launch(scale_logits, grid, THREADS, scale, queue);
}
