/* The instructions that a warp executes together: shfl, vote, ldmatrix and mma. */
#include "tests/emulation/machine.h"
#include "tests/emulation/numbers.h"

namespace emulation
{
namespace
{

struct Shuffle {
    uint64_t sent;
    uint32_t source_lane;
    uint64_t received;
};

void exchange(void *const *operands)
{
    for (uint32_t lane = 0; lane < WARP_SIZE; lane++) {
        auto *own = (Shuffle *)operands[lane];

        own->received = ((const Shuffle *)operands[own->source_lane])->sent;
    }
}

/* Each lane's operand is its vote, and becomes the votes of all. */
void gather_votes(void *const *operands)
{
    uint32_t votes = 0;

    for (uint32_t lane = 0; lane < WARP_SIZE; lane++) {
        votes |= *(const uint32_t *)operands[lane] << lane;
    }
    for (uint32_t lane = 0; lane < WARP_SIZE; lane++) {
        *(uint32_t *)operands[lane] = votes;
    }
}

struct TileLoad {
    uint32_t *words;
    const void *row;
};

/* ldmatrix.m8n8.x4 */
template <bool TRANSPOSES> void spread_tiles(void *const *operands)
{
    uint16_t tiles[4][8][8];

    for (uint32_t lane = 0; lane < WARP_SIZE; lane++) {
        memcpy(tiles[lane / 8][lane % 8], ((const TileLoad *)operands[lane])->row, 16);
    }

    for (uint32_t lane = 0; lane < WARP_SIZE; lane++) {
        uint32_t *words = ((const TileLoad *)operands[lane])->words;
        uint32_t group = lane / 4;
        uint32_t pair = lane % 4 * 2;

#pragma GCC unroll 4
        for (const auto &tile : tiles) {
            uint32_t low = TRANSPOSES ? tile[pair][group] : tile[group][pair];
            uint32_t high = TRANSPOSES ? tile[pair + 1][group] : tile[group][pair + 1];

            *words++ = low | high << 16;
        }
    }
}

using Four = float __attribute__((vector_size(4 * sizeof(float))));

struct Fragments {
    float *sums;
    const uint32_t *left;
    const uint32_t *right;
};

template <DType TYPE> float element_of(const uint32_t *words, uint32_t index)
{
    if (TYPE == DTYPE_F32) {
        require((words[index] & 0x1FFF) == 0, "an operand has more bits than TF32");
    }
    return element<TYPE>(words, index);
}

/* m16n8k8 for TF32 and m16n8k16 for 16 bits, with the layouts of the PTX manual's fragments. */
template <DType TYPE> void multiply(void *const *operands)
{
    constexpr uint32_t PER_WORD = TYPE == DTYPE_F32 ? 1 : 2;
    constexpr uint32_t DEPTH = 8 * PER_WORD;
    Four left[4][DEPTH]; /* The 16 rows, four at a time. */
    float right[8][DEPTH];

    for (uint32_t lane = 0; lane < WARP_SIZE; lane++) {
        const auto *own = (const Fragments *)operands[lane];
        uint32_t group = lane / 4;

#pragma GCC unroll 8
        for (uint32_t index = 0; index < 4 * PER_WORD; index++) {
            uint32_t word = index / PER_WORD;
            uint32_t k = lane % 4 * PER_WORD + index % PER_WORD;

            left[group / 4 + word % 2 * 2][k + word / 2 * DEPTH / 2][group % 4] =
                element_of<TYPE>(own->left, index);
            if (word < 2) {
                right[group][k + word * DEPTH / 2] = element_of<TYPE>(own->right, index);
            }
        }
    }

    for (uint32_t rows = 0; rows < 4; rows++) {
        for (uint32_t column = 0; column < 8; column++) {
            Four products = dot(left[rows], right[column], DEPTH);

#pragma GCC unroll 4
            for (uint32_t row = 0; row < 4; row++) {
                uint32_t lane = (rows % 2 * 4 + row) * 4 + column / 2;

                ((const Fragments *)operands[lane])->sums[rows / 2 * 2 + column % 2] +=
                    products[row];
            }
        }
    }
}

} // namespace

uint64_t shuffle(unsigned mask, uint64_t bits, uint32_t source_lane, int line)
{
    Shuffle operands = {bits, source_lane, 0};

    require(mask == UINT32_MAX, "shuffles of part of a warp are not emulated");
    join_warp(exchange, &operands, line);
    return operands.received;
}

uint32_t ballot(unsigned mask, bool vote, int line)
{
    uint32_t votes = vote;

    require(mask == UINT32_MAX, "votes and barriers of part of a warp are not emulated");
    join_warp(gather_votes, &votes, line);
    return votes;
}

void load_tiles(uint32_t *words, const void *row, bool transposes, int line)
{
    TileLoad load = {words, row};

    check_shared(row);
    note_shared_read(row);
    join_warp(transposes ? spread_tiles<true> : spread_tiles<false>, &load, line);
}

void multiply_tiles(DType dtype, float *sums, const uint32_t *left, const uint32_t *right, int line)
{
    Fragments fragments = {sums, left, right};

    join_warp(dtype == DTYPE_F32   ? multiply<DTYPE_F32>
              : dtype == DTYPE_F16 ? multiply<DTYPE_F16>
                                   : multiply<DTYPE_BF16>,
              &fragments, line);
}

} // namespace emulation
