/*
 * LoRA's product with B, in 16 bits, and all that follows it: the sum with the base product, DoRA's
 * gain, the bias and the gate. So a projection's output is read once, and written at most once.
 *
 * Its two shapes differ only in how much a block takes, so a row gets the same bits from both.
 */
#include "kernels/cuda/device/linear/projection.cuh"
#include "kernels/cuda/device/tensor_cores.cuh"

namespace
{

constexpr uint32_t RANKS = 16;        /* The ranks that are multiplied at a time: one step of k. */
constexpr uint32_t TILE_OUTPUTS = 16; /* B's outputs are the left operand's rows. */

/* A block takes up to ROWS rows, and WIDTH outputs of a part; with a gate, of both parts. */
template <uint32_t MOST_ROWS> struct Shape {
    static constexpr uint32_t ROWS = MOST_ROWS;
    static constexpr uint32_t THREADS = ROWS == SMALL_TILE_ROWS ? 128 : 256;
    static constexpr uint32_t WIDTH = ROWS == SMALL_TILE_ROWS ? 512 : 256;

    static constexpr uint32_t EIGHTS = pieces(ROWS, QUADS);
    static constexpr uint32_t WARP_TILES = WIDTH / TILE_OUTPUTS / (THREADS / WARP);
    static constexpr uint32_t LINE_PACKS = WIDTH / PACK;
    static constexpr uint32_t THREAD_PACKS = pieces(ROWS * LINE_PACKS, THREADS);
};

/* One part's shared memory. The padding puts what a warp touches together in different banks. */
template <typename S> struct alignas(16) Staging {
    union {
        uint16_t factors[RANKS][S::WIDTH + PACK];
        float updates[S::ROWS][S::WIDTH + QUAD];
    };
    float shrunk[S::ROWS][RANKS + QUADS];
};

/* A block's share of one part. The whole block must call each function. */
template <DType TYPE, typename S> class Share
{
  public:
    /* The row and the first output of one of a thread's packs. */
    struct Place {
        uint32_t row;
        uint32_t column;
        bool exists;
    };

    Floats values[S::THREAD_PACKS];

    DEVICE Share(const LoraLaunch &launch, const Tile &rows, uint32_t part_index,
                 uint32_t first_output, Staging<S> &memory)
        : lora(launch), tile(rows), part(part_index), first(first_output),
          width(part_width(lora.projection, part)), site(lora_site(lora, tile, part)),
          extras(lora.projection, tile.sites, part), staging(memory)
    {
    }

    DEVICE bool changes_anything() const
    {
        return site != nullptr || extras.changes_anything();
    }

    DEVICE Place place_of(uint32_t pack) const
    {
        uint32_t index = pack * S::THREADS + threadIdx.x;
        uint32_t row = index / S::LINE_PACKS;
        uint32_t column = first + index % S::LINE_PACKS * PACK;

        return {row, column, row < tile.count && column < width};
    }

    /* This need not wait for earlier kernels. */
    DEVICE void fetch_factors(uint32_t first_rank) const
    {
        if (site == nullptr) {
            return;
        }

        Matrix lora_b = site->lora_b;
        uint32_t start = first_of_lora_b(lora_b, tile, width) + first;

        for (uint32_t index = threadIdx.x; index < RANKS * S::LINE_PACKS; index += S::THREADS) {
            uint32_t line = index / S::LINE_PACKS;
            uint32_t offset = index % S::LINE_PACKS * PACK;
            bool is_inside = first_rank + line < lora_b.columns && first + offset < width;
            size_t element =
                is_inside ? (first_rank + line) * padded(lora_b.rows) + start + offset : 0;

            copy_async(&staging.factors[line][offset], (const uint16_t *)lora_b.data + element,
                       is_inside);
        }
        commit_copies();
    }

    DEVICE void load_base_product()
    {
        UNROLL
        for (uint32_t pack = 0; pack < S::THREAD_PACKS; pack++) {
            Place place = place_of(pack);

            values[pack] = load_floats(output_of(place), place.column, place.exists ? width : 0);
        }
    }

    DEVICE void load_shrunk(uint32_t first_rank) const
    {
        uint32_t row = threadIdx.x / RANKS;
        uint32_t rank = threadIdx.x % RANKS;

        if (site != nullptr && row < tile.count) {
            staging.shrunk[row][rank] =
                sum_of_slices(lora, tile.first + row, part, first_rank + rank);
        }
    }

    /* Call this once the first ranks have been fetched and loaded. */
    DEVICE void update_values()
    {
        if (site != nullptr) {
            multiply_all_ranks();
        }

        UNROLL
        for (uint32_t pack = 0; pack < S::THREAD_PACKS; pack++) {
            Place place = place_of(pack);

            if (place.exists && site != nullptr) {
                add_update(place, values[pack]);
            }
            if (place.exists) {
                extras.apply(values[pack], tile.expert, place.column, width);
            }
        }
    }

    DEVICE void store_values() const
    {
        UNROLL
        for (uint32_t pack = 0; pack < S::THREAD_PACKS; pack++) {
            Place place = place_of(pack);

            store_floats(output_of(place), place.column, place.exists ? width : 0, values[pack]);
        }
    }

  private:
    using Sums = float[S::WARP_TILES][S::EIGHTS][4];

    const LoraLaunch &lora;
    const Tile &tile;
    uint32_t part;
    uint32_t first;
    uint32_t width;
    const AdapterSite *site;
    GainAndBias extras;
    Staging<S> &staging;

    DEVICE float *output_of(const Place &place) const
    {
        return output_row(lora.projection, tile.first + place.row, part);
    }

    static DEVICE uint32_t first_of_tile(uint32_t index)
    {
        return (this_warp() * S::WARP_TILES + index) * TILE_OUTPUTS;
    }

    /*
     * Row g's shrunk values as right operands. Rounding them to 16 bits would cost accuracy, and a
     * second product for what that loses costs no time, since memory is the limit.
     */
    DEVICE void split_shrunk(uint32_t row, uint32_t (&high)[2], uint32_t (&low)[2]) const
    {
        UNROLL
        for (uint32_t word = 0; word < 2; word++) {
            uint32_t rank = word * QUADS + 2 * place_in_quad();
            float even = row < tile.count ? staging.shrunk[row][rank] : 0;
            float odd = row < tile.count ? staging.shrunk[row][rank + 1] : 0;

            high[word] = narrow_pair(TYPE, even, odd);
            low[word] = narrow_pair(TYPE, even - widen(TYPE, high[word] & 0xFFFF),
                                    odd - widen(TYPE, high[word] >> 16));
        }
    }

    DEVICE void multiply_ranks(Sums &sums) const
    {
        uint32_t high[S::EIGHTS][2];
        uint32_t low[S::EIGHTS][2];

        UNROLL
        for (uint32_t eight = 0; eight < S::EIGHTS; eight++) {
            split_shrunk(eight * QUADS + this_quad(), high[eight], low[eight]);
        }

        /* The four matrices are two eights of outputs for ranks 0 to 7, and then for 8 to 15. */
        uint32_t rank = this_lane() / 16 * 8 + this_lane() % 8;
        uint32_t offset = this_lane() / 8 % 2 * 8;

        UNROLL
        for (uint32_t index = 0; index < S::WARP_TILES; index++) {
            uint32_t factors[4];

            load_tiles_transposed(factors, &staging.factors[rank][first_of_tile(index) + offset]);

            UNROLL
            for (uint32_t eight = 0; eight < S::EIGHTS; eight++) {
                multiply_tiles<TYPE>(sums[index][eight], factors, low[eight]);
                multiply_tiles<TYPE>(sums[index][eight], factors, high[eight]);
            }
        }
    }

    /* The results go through shared memory, so that every thread has a share even of one row. */
    DEVICE void multiply_all_ranks() const
    {
        auto ranks = (uint32_t)site->lora_b.columns;
        Sums sums = {};

        for (uint32_t first_rank = 0; first_rank < ranks; first_rank += RANKS) {
            if (first_rank > 0) {
                fetch_factors(first_rank);
                load_shrunk(first_rank);
            }
            await_copies<0>();
            __syncthreads();
            multiply_ranks(sums);
            __syncthreads();
        }

        UNROLL
        for (uint32_t index = 0; index < S::WARP_TILES * S::EIGHTS * 4; index++) {
            uint32_t own_tile = index / 4 / S::EIGHTS;
            uint32_t eight = index / 4 % S::EIGHTS;
            uint32_t row = eight * QUADS + 2 * place_in_quad() + index % 2;
            uint32_t offset = first_of_tile(own_tile) + index / 2 % 2 * QUADS + this_quad();

            if (row < S::ROWS) {
                staging.updates[row][offset] = sums[own_tile][eight][index % 4];
            }
        }
        __syncthreads();
    }

    DEVICE void add_update(const Place &place, Floats &sums) const
    {
        Floats updates = load_floats(staging.updates[place.row], place.column - first, S::WIDTH);
        float scale = site->scale;

        UNROLL
        for (uint32_t index = 0; index < PACK; index++) {
            sums.at[index] = fmaf(scale, updates.at[index], sums.at[index]);
        }
    }
};

/* The barrier keeps the next tile's factors out of the staging while this one's are being read. */
template <DType TYPE, typename S>
DEVICE void expand_tile(const LoraLaunch &lora, const Tile &tile, uint32_t part, uint32_t first,
                        Staging<S> &staging)
{
    Share<TYPE, S> share(lora, tile, part, first, staging);
    if (!share.changes_anything()) {
        return;
    }

    share.fetch_factors(0);
    await_earlier_kernels();

    share.load_base_product();
    share.load_shrunk(0);
    share.update_values();
    share.store_values();
    __syncthreads();
}

/* A block for each [share of the tiles, share of a part]. The parts' shares follow each other. */
template <DType TYPE, typename S>
__global__ void __launch_bounds__(S::THREADS, 512 / S::THREADS)
    lora_expand(ARGUMENTS(LoraLaunch) lora)
{
    __shared__ Staging<S> staging;
    uint32_t index = blockIdx.y;
    uint32_t part = 0;

    admit_next_kernel();
    while (index >= pieces(part_width(lora.projection, part), S::WIDTH)) {
        index -= pieces(part_width(lora.projection, part++), S::WIDTH);
    }
    for_own_tiles(lora, [&](const Tile &tile) {
        expand_tile<TYPE>(lora, tile, part, index * S::WIDTH, staging);
    });
}

template <DType TYPE, typename S>
DEVICE void expand_gated_tile(const LoraLaunch &lora, const Tile &tile, Staging<S> (&staging)[2])
{
    Share<TYPE, S> gate(lora, tile, 0, blockIdx.y * S::WIDTH, staging[0]);
    Share<TYPE, S> up(lora, tile, 1, blockIdx.y * S::WIDTH, staging[1]);

    gate.fetch_factors(0);
    up.fetch_factors(0);
    await_earlier_kernels();

    gate.load_base_product();
    up.load_base_product();
    gate.load_shrunk(0);
    up.load_shrunk(0);
    gate.update_values();
    up.update_values();

    UNROLL
    for (uint32_t pack = 0; pack < S::THREAD_PACKS; pack++) {
        auto place = gate.place_of(pack);

        if (place.exists) {
            store_activations(lora.projection.gated, tile.first + place.row, place.column,
                              gated(lora.projection, gate.values[pack], up.values[pack]));
        }
    }
    __syncthreads();
}

/* A block for each [share of the tiles, share of the gate and the same share of up]. */
template <DType TYPE, typename S>
__global__ void __launch_bounds__(S::THREADS, 512 / S::THREADS)
    lora_expand_gated(ARGUMENTS(LoraLaunch) lora)
{
    __shared__ Staging<S> staging[2];

    admit_next_kernel();
    for_own_tiles(lora, [&](const Tile &tile) { expand_gated_tile<TYPE>(lora, tile, staging); });
}

template <DType TYPE, typename S> cudaError_t launch_in_type(const LoraLaunch *lora, Queue queue)
{
    const Projection &projection = lora->projection;
    uint32_t parts = is_gated(projection) ? 1 : projection.part_count;
    dim3 grid(tile_blocks(*lora), 0);

    for (uint32_t part = 0; part < parts; part++) {
        grid.y += pieces(part_width(projection, part), S::WIDTH);
    }
    return launch(is_gated(projection) ? lora_expand_gated<TYPE, S> : lora_expand<TYPE, S>, grid,
                  S::THREADS, lora, queue);
}

template <typename S> cudaError_t launch_in_shape(const LoraLaunch *lora, Queue queue)
{
    return launch_in_narrow_type(lora->projection.input.narrow_dtype, [&](auto type) {
        return launch_in_type<type.value, S>(lora, queue);
    });
}

} // namespace

cudaError_t launch_expand_small(const LoraLaunch *lora, Queue queue)
{
    return launch_in_shape<Shape<SMALL_TILE_ROWS>>(lora, queue);
}

cudaError_t launch_expand_large(const LoraLaunch *lora, Queue queue)
{
    return launch_in_shape<Shape<TILE_TOKENS>>(lora, queue);
}
