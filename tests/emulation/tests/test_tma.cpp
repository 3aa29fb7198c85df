/* The emulated TMA copies as the manual says, and shows a kernel that misuses its stages. */
#include "tests/emulation/tests/harness.h"

#include <numeric>

#include "kernels/cuda/device/product/tma_ring.cuh"

namespace
{

constexpr uint32_t LINES = 12;
constexpr uint32_t COLUMNS = 200;
constexpr uint32_t BOX_LINES = 16;
constexpr uint32_t BOX_COLUMNS = 64;
constexpr uint32_t BOX_SIZE = sizeof(uint16_t) * BOX_LINES * BOX_COLUMNS;
constexpr uint32_t BOXES = pieces(COLUMNS, BOX_COLUMNS);

enum Fault {
    NONE,
    NO_FENCE,
    NO_WARP_BARRIER,
    EARLY_RELEASE,
    NO_WAIT,
    NO_RELEASE,
    TOO_FEW_BYTES,
};

/* Describes a matrix whose numbers count up from 1. */
CUtensorMap counting_matrix(Queue queue)
{
    std::vector<uint16_t> numbers(size_t{LINES} * COLUMNS);
    CUtensorMap map;

    std::iota(numbers.begin(), numbers.end(), 1);
    Boxes boxes = {(const char *)upload(queue, numbers), LINES, COLUMNS * sizeof(uint16_t)};
    boxes.height = BOX_LINES;
    boxes.width = SWIZZLED_WIDTH;
    boxes.is_swizzled = true;

    EXPECT_SUCCESS(cudaGetDriverEntryPointByVersion(
        "cuTensorMapEncodeTiled", (void **)&queue.encode_tensor_map, 12000, 0, nullptr));
    EXPECT_SUCCESS(encode_map(boxes, queue, &map));
    return map;
}

void release(Fault fault, uint64_t *released)
{
    if (fault == NO_FENCE) {
        __syncwarp();
    } else if (fault == NO_WARP_BARRIER) {
        fence_before_tma();
    } else if (fault != NO_RELEASE) {
        release_stage(released);
        return;
    }
    if (this_lane() == 0 && fault != NO_RELEASE) {
        arrive(released);
    }
}

/* Reads the first four packs of the first eight lines, without undoing the swizzle. */
void read_stage(Fault fault, uint32_t box, const char *stage, StageBarriers &barriers,
                uint32_t (&words)[4])
{
    if (fault != NO_WAIT) {
        await_phase(barriers.filled, box % 2);
    }
    if (fault == EARLY_RELEASE) {
        release_stage(barriers.released);
    }
    load_tiles(words, stage + (this_lane() % 8 * SWIZZLED_WIDTH + this_lane() / 8 * PACK_SIZE));
    release(fault, barriers.released);
}

/* The first warp copies one box after another into a single stage, and the second reads it. */
std::vector<uint32_t> stream_boxes(Fault fault)
{
    Queue queue = open_queue();
    CUtensorMap map = counting_matrix(queue);
    auto *results = (uint32_t(*)[WARP][4])allocate<uint32_t>(size_t{BOXES} * WARP * 4);

    auto body = [map, results, fault] {
        __shared__ StageBarriers barriers;
        char *stage = Ring{}.stage_of({});

        admit_and_await();
        if (threadIdx.x == 0) {
            init_barrier(barriers.filled, 1);
            init_barrier(barriers.released, 1);
        }
        __syncthreads();

        for (uint32_t box = 0; box < BOXES; box++) {
            if (threadIdx.x == 0) {
                await_phase(barriers.released, (box + 1) % 2);
                arrive_expecting(barriers.filled, fault == TOO_FEW_BYTES ? BOX_SIZE / 2 : BOX_SIZE);
                copy_box(stage, &map, box * BOX_COLUMNS, 0, barriers.filled, Eviction::NORMAL);
            } else if (this_warp() == 1) {
                read_stage(fault, box, stage, barriers, results[box][this_lane()]);
            }
        }
    };
    start(queue, 1, 2 * WARP, body, BOX_SIZE + SWIZZLE_ALIGNMENT);
    return download(queue, (uint32_t *)results, size_t{BOXES} * WARP * 4);
}

START_TEST(boxes_arrive_swizzled_and_filled_with_zeros)
{
    setenv("EMULATION_ORDER", _i == 0 ? "forward" : "reverse", 1);
    std::vector<uint32_t> words = stream_boxes(NONE);

    for (uint32_t index = 0; index < words.size(); index++) {
        uint32_t lane = index / 4 % WARP;
        uint32_t line = lane / 4;
        uint32_t column = index / 4 / WARP * BOX_COLUMNS + (index % 4 ^ line) * 8 + lane % 4 * 2;
        uint32_t number = line * COLUMNS + column + 1;

        ck_assert_uint_eq(words[index], column < COLUMNS ? number | (number + 1) << 16 : 0);
    }
}
END_TEST

START_TEST(misused_stages_are_caught)
{
    expect_violation("released without the fence", [] { stream_boxes(NO_FENCE); });
    expect_violation("released without the fence", [] { stream_boxes(NO_WARP_BARRIER); });
    expect_violation("or after its release", [] { stream_boxes(EARLY_RELEASE); });
    expect_violation("before its wait", [] { stream_boxes(NO_WAIT); });
    expect_violation("never ends", [] { stream_boxes(NO_RELEASE); });
    expect_violation("more bytes land", [] { stream_boxes(TOO_FEW_BYTES); });

    setenv("EMULATION_ORDER", "reverse", 1);
    expect_violation("released without the fence", [] { stream_boxes(NO_FENCE); });
    expect_violation("released without the fence", [] { stream_boxes(EARLY_RELEASE); });

    setenv("EMULATION_MACHINE", "sm80", 1);
    expect_violation("before sm_90", [] { stream_boxes(NONE); });
}
END_TEST

} // namespace

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, boxes_arrive_swizzled_and_filled_with_zeros, 0, 2);
    tcase_add_test(tests, misused_stages_are_caught);
}
