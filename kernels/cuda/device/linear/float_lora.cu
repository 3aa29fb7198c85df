/*
 * LoRA for inputs in float32, on tensor cores, for tiles of 1 to 16 rows.
 *
 * The products are made of TF32 pieces, so they have float32's precision, and factors of every type
 * take one path. That costs two or three products for one, but at rank 16 there are only 4 FLOPs
 * for each byte of activations that moves.
 */
#include "kernels/cuda/device/linear/projection.cuh"
#include "kernels/cuda/device/tensor_cores.cuh"

namespace
{

constexpr uint32_t WARPS = 8;
constexpr uint32_t THREADS = WARPS * WARP;

constexpr uint32_t SHRINK_RANKS = 2 * QUADS;
static_assert(TILE_TOKENS * SHRINK_RANKS == THREADS, "each thread adds up one sum");

constexpr uint32_t WARP_OUTPUTS = QUADS * PACK;
constexpr uint32_t BLOCK_OUTPUTS = 2 * WARPS * WARP_OUTPUTS;

/* The padding puts the values that a warp reads together in different banks. */
using ShrunkTile = float[TILE_TOKENS][MAX_LORA_RANK + QUAD];

/* One warp's share of a slice. A quad's lanes take four neighbouring packs as their k. */
template <DType TYPE>
DEVICE void shrink_slice(const LoraLaunch &lora, const Tile &tile, const Matrix &lora_a,
                         uint32_t slice, uint32_t first_rank, float (&sums)[2][4])
{
    const Activations &input = lora.projection.input;
    uint32_t first = slice * lora.slice_width;
    uint32_t end = min(first + lora.slice_width, input.width);

    for (first += this_warp() * QUAD * PACK; first < end; first += WARPS * QUAD * PACK) {
        uint32_t column = first + place_in_quad() * PACK;
        Pack<TYPE> weights[2];
        Floats inputs[2];

        UNROLL
        for (uint32_t side = 0; side < 2; side++) {
            uint32_t line = side * QUADS + this_quad();
            uint32_t rank = first_rank + line;

            weights[side] = load_pack<TYPE>(lora_a.data, rank * padded(lora_a.columns) + column,
                                            column < end && rank < lora_a.rows);
            inputs[side] = load_floats(input.values + (size_t)(tile.first + line) * input.width,
                                       column, line < tile.count ? end : 0);
        }

        UNROLL
        for (uint32_t index = 0; index < PACK; index += 2) {
            Split<4> left = split<4>({inputs[0].at[index], inputs[1].at[index],
                                      inputs[0].at[index + 1], inputs[1].at[index + 1]});

            multiply_exactly<TYPE>(sums[0], left, weights[0][index], weights[0][index + 1]);
            multiply_exactly<TYPE>(sums[1], left, weights[1][index], weights[1][index + 1]);
        }
    }
}

/* A block for each [tile, part, slice]. */
__global__ void __launch_bounds__(THREADS) float_lora_shrink(ARGUMENTS(LoraLaunch) lora)
{
    __shared__ float of_warp[WARPS][TILE_TOKENS][SHRINK_RANKS];

    admit_and_await();

    Tile tile = lora.tiles[blockIdx.x];
    uint32_t part = blockIdx.y;
    uint32_t slice = blockIdx.z;
    const AdapterSite *site = lora_site(lora, tile, part);
    if (site == nullptr) {
        return;
    }

    Matrix lora_a = lora_a_of(*site, tile);
    for (uint32_t first_rank = 0; first_rank < lora_a.rows; first_rank += SHRINK_RANKS) {
        float sums[2][4] = {};

        with_dtype(lora_a.dtype, [&](auto type) {
            shrink_slice<type.value>(lora, tile, lora_a, slice, first_rank, sums);
        });

        UNROLL
        for (uint32_t index = 0; index < 2 * 4; index++) {
            uint32_t row = index / 2 % 2 * QUADS + this_quad();
            uint32_t rank = index / 4 * QUADS + 2 * place_in_quad() + index % 2;
            of_warp[this_warp()][row][rank] = sums[index / 4][index % 4];
        }
        __syncthreads();

        uint32_t row = threadIdx.x / SHRINK_RANKS;
        uint32_t rank = threadIdx.x % SHRINK_RANKS;
        float sum = 0;

        for (const auto &warp_sums : of_warp) {
            sum += warp_sums[row][rank];
        }
        if (row < tile.count) {
            shrunk_slot(lora, tile.first + row, part, slice)[first_rank + rank] = sum;
        }
        __syncthreads();
    }
}

/*
 * WARP_OUTPUTS outputs from `first` on. Quad g loads pack g of them, and product j takes element j
 * of every pack. So column n of sums[j] is element j of pack n.
 */
template <DType TYPE>
DEVICE void expand_outputs(const Matrix &lora_b, const ShrunkTile &shrunk, uint32_t first,
                           float (&sums)[PACK][4])
{
    uint32_t column = first + this_quad() * PACK;

    for (uint32_t first_rank = 0; first_rank < lora_b.columns; first_rank += 2 * QUAD) {
        uint32_t rank = first_rank + place_in_quad();
        Pack<TYPE> weights[2];

        UNROLL
        for (uint32_t side = 0; side < 2; side++) {
            uint32_t line = rank + side * QUAD;
            weights[side] = load_pack<TYPE>(lora_b.data, line * padded(lora_b.rows) + column,
                                            column < lora_b.rows && line < lora_b.columns);
        }

        const float *upper = shrunk[this_quad()] + rank;
        const float *lower = shrunk[this_quad() + QUADS] + rank;
        Split<4> left = split<4>({upper[0], lower[0], upper[QUAD], lower[QUAD]});

        UNROLL
        for (uint32_t index = 0; index < PACK; index++) {
            multiply_exactly<TYPE>(sums[index], left, weights[0][index], weights[1][index]);
        }
    }
}

DEVICE void add_to_outputs(const Projection &projection, const Tile &tile, uint32_t part,
                           uint32_t first, const float (&sums)[PACK][4])
{
    UNROLL
    for (uint32_t share = 0; share < 4; share++) {
        uint32_t row = share / 2 * QUADS + this_quad();
        uint32_t column = first + (2 * place_in_quad() + share % 2) * PACK;
        uint32_t end = row < tile.count ? part_width(projection, part) : 0;
        float *output = output_row(projection, tile.first + row, part);
        Floats values = load_floats(output, column, end);

        UNROLL
        for (uint32_t index = 0; index < PACK; index++) {
            values.at[index] += sums[index][share];
        }
        store_floats(output, column, end, values);
    }
}

/* A block for each [tile, part, share of the outputs]. */
__global__ void __launch_bounds__(THREADS) float_lora_expand(ARGUMENTS(LoraLaunch) lora)
{
    __shared__ ShrunkTile shrunk;

    admit_and_await();

    Tile tile = lora.tiles[blockIdx.x];
    uint32_t part = blockIdx.y;
    uint32_t first = blockIdx.z * BLOCK_OUTPUTS;
    uint32_t end = min(first + BLOCK_OUTPUTS, part_width(lora.projection, part));
    const AdapterSite *site = first < end ? lora_site(lora, tile, part) : nullptr;
    if (site == nullptr) {
        return;
    }

    Matrix lora_b = site->lora_b;
    uint32_t start = first_of_lora_b(lora_b, tile, part_width(lora.projection, part));
    uint32_t row = threadIdx.x / SHRINK_RANKS;

    for (uint32_t rank = threadIdx.x % SHRINK_RANKS; rank < padded(lora_b.columns);
         rank += SHRINK_RANKS) {
        bool exists = row < tile.count && rank < lora_b.columns;
        shrunk[row][rank] =
            exists ? site->scale * sum_of_slices(lora, tile.first + row, part, rank) : 0;
    }
    __syncthreads();

    for (first += this_warp() * WARP_OUTPUTS; first < end; first += WARPS * WARP_OUTPUTS) {
        float sums[PACK][4] = {};

        with_dtype(lora_b.dtype, [&](auto type) {
            expand_outputs<type.value>(lora_b, shrunk, start + first, sums);
        });
        add_to_outputs(lora.projection, tile, part, first, sums);
    }
}

} // namespace

cudaError_t launch_float_lora(const LoraLaunch *lora, Queue queue)
{
    const Projection &projection = lora->projection;
    dim3 shrink_grid(lora->tile_count, projection.part_count, lora->slice_count);
    dim3 expand_grid(lora->tile_count, projection.part_count,
                     pieces(projection.widest_part, BLOCK_OUTPUTS));

    cudaError_t error = launch(float_lora_shrink, shrink_grid, THREADS, lora, queue);
    return error != cudaSuccess ? error
                                : launch(float_lora_expand, expand_grid, THREADS, lora, queue);
}
