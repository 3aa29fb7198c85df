/*
 * The base product for few rows, where reading the weights is all that takes time.
 *
 * Each output is one chain of tensor-core steps in the order of its inputs, as in a GEMM that does
 * not split its sums. So blocks can share out only the outputs: 4,096 of them give each of an
 * H100's processors 32, which is work for two warps. To keep memory busy all the same, the weights
 * are copied into a ring in shared memory, about 100 KB ahead of their use. Quantised weights are
 * copied as they are, and each warp unpacks its own as it multiplies.
 */
#include <algorithm>

#include "kernels/cuda/device/product/async_ring.cuh"
#include "kernels/cuda/device/product/tile.cuh"
#include "kernels/cuda/device/product/tma_ring.cuh"

namespace
{

struct Job {
    TensorMaps maps;        /* These are set only on a card with a TMA. */
    GroupedProduct grouped; /* Without `groups`, all rows have the same weights. */
    Ring ring;
};

/* A group is known only once the routing has ended, so no weights can be fetched before that. */
DEVICE Tile group_of_block(const Job &job)
{
    const GroupedProduct &grouped = job.grouped;
    uint32_t first = blockIdx.y * STREAMED_ROWS;

    if (grouped.groups == nullptr) {
        return {nullptr, first,
                (uint16_t)min(grouped.product.row_count - first, (uint32_t)STREAMED_ROWS)};
    }
    await_earlier_kernels();
    return grouped.groups[blockIdx.y];
}

/* A block for each [share of the outputs, group of up to STREAMED_ROWS rows, part]. */
template <DType TYPE, uint32_t EIGHTS, Codes CODES>
__global__ void __launch_bounds__((MOST_TILES + 1) * WARP, 2) stream_product(ARGUMENTS(Job) job)
{
    Tile group = group_of_block(job);
    if (group.count == 0) {
        return;
    }

    Ring ring = job.ring;
    ring.first_row = group.first;
    ring.end_row = group.first + group.count;
    ring.first_line = first_line_of(&job.grouped, group, blockIdx.z);
    ring.end_line = ring.first_line + job.grouped.expert_outputs;

    TileSums<TYPE, EIGHTS, CODES> tile(job.grouped.product, ring,
                                       blockIdx.z * job.grouped.expert_outputs);
    if (has_tma()) {
        stream_with_tma(ring, job.maps, tile);
    } else {
        stream_with_async_copies(ring, tile);
    }
}

/* How a matrix is shared out. A block takes a group of tiles in each round. */
struct Shares {
    uint32_t tiles; /* The tiles in a group. */
    uint32_t blocks;
};

/* With 132 processors, 28,672 outputs are two rounds of 128 blocks with 7 tiles each. */
Shares shares_of(uint32_t outputs, uint32_t processors)
{
    uint32_t all_tiles = pieces(outputs, TILE_OUTPUTS);
    uint32_t rounds = pieces(all_tiles, processors * MOST_TILES);
    uint32_t tiles = pieces(all_tiles, processors * rounds);

    return {tiles, pieces(all_tiles, tiles * rounds)};
}

/*
 * Returns the shared memory for a block's stages: 104 KiB, or 83 on a card that has only 99. That
 * is over half of what a processor is asked for, and leaves room for a block of LoRA's shrink.
 * Where two products fit, one that starts early puts two blocks on some processors and none on
 * others, which has cost an H100 a fifth of its bandwidth.
 */
uint32_t ring_size(Queue queue)
{
    return std::min(104 * KIB, queue.most_shared - 16 * KIB);
}

Boxes boxes_of(const Matrix &matrix, uint32_t offset, uint32_t height, uint32_t depth)
{
    Boxes boxes = {(const char *)matrix.data, (uint32_t)matrix.rows,
                   (uint32_t)matrix_line_size(&matrix), offset};

    boxes.is_swizzled = !is_quantized(matrix.format);
    boxes.count = boxes.is_swizzled ? depth * BLOCK_COLUMNS / PACK / SWIZZLED_PACKS : 1;
    boxes.height = height;
    boxes.width = boxes.is_swizzled ? SWIZZLED_WIDTH : depth * (uint32_t)block_size(matrix.format);
    boxes.block_stride = boxes.is_swizzled ? (boxes.end() - offset) / depth : boxes.width / depth;
    return boxes;
}

Ring ring_of_depth(const GroupedProduct &grouped, uint32_t tiles, uint32_t depth, Queue queue)
{
    const Product &product = grouped.product;
    const Matrix &weights = product.weights;
    Matrix input = {const_cast<void *>(product.input), weights.dtype, MATRIX_PRODUCT,
                    product.row_count, weights.columns};
    uint32_t rows = grouped.most_rows <= 8 ? 8 : grouped.most_rows <= 16 ? 16 : STREAMED_ROWS;
    Ring ring = {boxes_of(input, 0, rows, depth)};

    ring.weights = boxes_of(weights, ring.input.end(), tiles * TILE_OUTPUTS, depth);
    ring.depth = depth;
    ring.block_count = pieces((uint32_t)weights.columns, BLOCK_COLUMNS);
    ring.stage_size = pieces(ring.weights.end(), SWIZZLE_ALIGNMENT) * SWIZZLE_ALIGNMENT;
    ring.stage_count = std::min(ring_size(queue) / ring.stage_size, MOST_STAGES);
    return ring;
}

/*
 * Deep stages need fewer waits, but the ring has too few of them if they are also high. Codes are
 * not swizzled, so their depth is odd: most formats' lines then start in different banks.
 */
Ring ring_of(const GroupedProduct &grouped, uint32_t tiles, Queue queue)
{
    bool is_coded = is_quantized(grouped.product.weights.format);
    Ring deep = ring_of_depth(grouped, tiles, is_coded ? 3 : 2, queue);

    return deep.stage_count >= 3 ? deep : ring_of_depth(grouped, tiles, 1, queue);
}

using Kernel = void (*)(Job);

template <DType TYPE, uint32_t EIGHTS> Kernel kernel_for_format(WeightFormat format)
{
    switch (format.codes) {
    case CODES_NONE:
        return stream_product<TYPE, EIGHTS, CODES_NONE>;
    case CODES_INT8:
        return stream_product<TYPE, EIGHTS, CODES_INT8>;
    case CODES_UINT8:
        return stream_product<TYPE, EIGHTS, CODES_UINT8>;
    case CODES_UINT4:
        return stream_product<TYPE, EIGHTS, CODES_UINT4>;
    case CODES_FP4:
        return stream_product<TYPE, EIGHTS, CODES_FP4>;
    default:
        return stream_product<TYPE, EIGHTS, CODES_FP8>;
    }
}

template <DType TYPE> Kernel kernel_for(const Job &job)
{
    WeightFormat format = job.grouped.product.weights.format;
    uint32_t rows = job.ring.input.height;

    return rows == 8    ? kernel_for_format<TYPE, 1>(format)
           : rows == 16 ? kernel_for_format<TYPE, 2>(format)
                        : kernel_for_format<TYPE, STREAMED_ROWS / 8>(format);
}

/* `processors` is how many blocks should share the outputs of one group and part. */
cudaError_t launch_groups(const GroupedProduct &grouped, uint32_t processors, Queue queue)
{
    Shares shares = shares_of(grouped.expert_outputs, processors);
    Job job = {{}, grouped, ring_of(grouped, shares.tiles, queue)};
    dim3 grid(shares.blocks, grouped.group_count, grouped.part_count);
    uint32_t threads = COPYING_THREADS;

    if (queue.encode_tensor_map != nullptr) {
        cudaError_t error =
            encode_maps(job.ring, grouped.most_rows > STREAMED_ROWS, queue, &job.maps);
        if (error != cudaSuccess) {
            return error;
        }
        threads = (shares.tiles + 1) * WARP;
    }

    uint32_t shared_size = ring_size(queue) + SWIZZLE_ALIGNMENT - DYNAMIC_SHARED_ALIGNMENT;
    return launch_in_narrow_type(grouped.product.weights.dtype, [&](auto type) {
        return launch(kernel_for<type.value>(job), grid, threads, &job, queue, shared_size);
    });
}

} // namespace

cudaError_t launch_stream_product(const Product *product, Queue queue)
{
    uint32_t rows = product->row_count;
    auto outputs = (uint32_t)product->weights.rows;

    return launch_groups({*product, nullptr, pieces(rows, STREAMED_ROWS), rows, outputs, 1},
                         queue.processors, queue);
}

/*
 * Few groups fill the processors once between them. Where each gets only a few blocks, it gets
 * twice as many, so that the last blocks to run leave less of the card idle.
 */
cudaError_t launch_stream_groups(const GroupedProduct *grouped, Queue queue)
{
    uint32_t products = grouped->group_count * grouped->part_count;
    uint32_t share = queue.processors / products;

    return launch_groups(*grouped, share >= 4 ? share : pieces(2 * queue.processors, products),
                         queue);
}
