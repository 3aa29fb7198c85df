/*
 * The tensor memory accelerator, its barriers, and the rules for the stages that it fills.
 *
 * A stage is the bytes that were last copied for one barrier. They are NaN from the start of their
 * copy until a thread waits for them. A thread may read a stage only from its wait for it until a
 * lane of its warp arrives at any barrier, which counts as the stage's release. By then every lane
 * that has read the stage must have passed a fence. Without that, the next copy may pass its loads.
 */
#include <cuda.h>

#include <algorithm>
#include <vector>

#include "tests/emulation/machine.h"

namespace emulation
{
namespace
{

constexpr size_t PACK_SIZE = 16;
constexpr size_t ELEMENT_SIZE = 2;
constexpr size_t SWIZZLE_SIZE = 128;

/* What a CUtensorMap holds here. Widths are in bytes. */
struct TensorMap {
    const char *data;
    size_t width;
    size_t height;
    size_t stride;
    size_t box_width;
    size_t box_height;
    size_t twists; /* A swizzle repeats after this many lines. Without one, it is 1. */
};

struct Pack {
    char *target;
    char bytes[PACK_SIZE];
};

struct Barrier {
    const uint64_t *address;
    uint32_t arrivals;
    uint32_t missing_arrivals;
    int64_t missing_bytes;
    uint32_t parity; /* That of the phase which has not ended yet. */
    std::vector<Pack> in_flight;
};

/* A set of stages has a bit for each barrier of the block. */
using Stages = uint32_t;

struct Reader {
    Stages held;
    Stages unfenced;
};

std::vector<Barrier> barriers;
Reader readers[MAX_THREADS];
Stages stage_of_pack[DYNAMIC_SHARED_CAPACITY / PACK_SIZE];

Barrier &barrier_at(const uint64_t *address)
{
    auto found = std::find_if(barriers.begin(), barriers.end(),
                              [=](const Barrier &barrier) { return barrier.address == address; });

    require(found != barriers.end(), "a barrier is used before it is made");
    return *found;
}

Stages stage_of(const Barrier &barrier)
{
    return Stages{1} << (&barrier - barriers.data());
}

void end_phase_if_complete(Barrier &barrier)
{
    if (barrier.missing_arrivals == 0 && barrier.missing_bytes == 0) {
        barrier.missing_arrivals = barrier.arrivals;
        barrier.parity ^= 1;
    }
    note_progress();
}

void count_arrival(Barrier &barrier)
{
    require(barrier.missing_arrivals > 0, "too many threads arrive at a barrier in one phase");
    barrier.missing_arrivals--;
    end_phase_if_complete(barrier);
}

void land_copies(Barrier &barrier)
{
    for (const Pack &pack : barrier.in_flight) {
        memcpy(pack.target, pack.bytes, PACK_SIZE);
    }
    barrier.missing_bytes -= (int64_t)(barrier.in_flight.size() * PACK_SIZE);
    barrier.in_flight.clear();
    require(barrier.missing_bytes >= 0, "more bytes land than a barrier expects");
    end_phase_if_complete(barrier);
}

CUresult encode_tiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *data,
                      const cuuint64_t *sizes, const cuuint64_t *strides, const cuuint32_t *box,
                      const cuuint32_t *steps, CUtensorMapInterleave interleave,
                      CUtensorMapSwizzle swizzle, CUtensorMapL2promotion,
                      CUtensorMapFloatOOBfill fill)
{
    Call call;
    TensorMap described = {(const char *)data,
                           sizes[0] * ELEMENT_SIZE,
                           sizes[1],
                           strides[0],
                           box[0] * ELEMENT_SIZE,
                           box[1],
                           swizzle == CU_TENSOR_MAP_SWIZZLE_128B ? 8U : 1U};

    require(type == CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 && rank == 2 && steps[0] == 1 &&
                steps[1] == 1 && interleave == CU_TENSOR_MAP_INTERLEAVE_NONE &&
                fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE &&
                (described.twists > 1 ? described.box_width == SWIZZLE_SIZE
                                      : swizzle == CU_TENSOR_MAP_SWIZZLE_NONE) &&
                described.width % PACK_SIZE == 0,
            "this kind of tensor map is not emulated");
    require((uintptr_t)map % 64 == 0 && (uintptr_t)data % PACK_SIZE == 0 &&
                described.stride % PACK_SIZE == 0 && described.box_width % PACK_SIZE == 0,
            "a tensor map is misaligned");
    require(sizes[0] > 0 && sizes[1] > 0 && described.stride >= described.width,
            "a tensor map's matrix is empty, or its lines overlap");
    require(box[0] > 0 && box[0] <= 256 && box[1] > 0 && box[1] <= 256,
            "a box is empty or too large");

    *map = {};
    memcpy(map, &described, sizeof described);
    return call.error == cudaSuccess ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN;
}

} // namespace

void init_barrier(uint64_t *barrier, uint32_t arrivals)
{
    require(has_tma(), "a kernel uses the TMA's barriers on a card before sm_90");
    require(barriers.size() < sizeof(Stages) * 8, "so many barriers are not emulated");
    barriers.push_back({barrier, arrivals, arrivals});
}

void arrive(uint64_t *barrier)
{
    Stages released = readers[threadIdx.x].held;
    Reader *warp = &readers[threadIdx.x - threadIdx.x % WARP_SIZE];

    for (Reader *lane = warp; lane < warp + WARP_SIZE; lane++) {
        require((lane->unfenced & released) == 0, "a stage is released without the fence");
        lane->held &= ~released;
    }
    count_arrival(barrier_at(barrier));
}

void arrive_expecting(uint64_t *barrier, uint32_t size)
{
    barrier_at(barrier).missing_bytes += size;
    count_arrival(barrier_at(barrier));
}

void await_phase(uint64_t *address, uint32_t parity)
{
    Barrier &barrier = barrier_at(address);

    while (barrier.parity == parity) {
        if (barrier.in_flight.empty()) {
            yield_to_other_warps();
        } else {
            land_copies(barrier);
        }
    }
    readers[threadIdx.x].held = stage_of(barrier);
}

void fence_before_tma()
{
    readers[threadIdx.x].unfenced = 0;
}

void copy_box(void *target, const CUtensorMap *opaque, uint32_t column, uint32_t row,
              uint64_t *address)
{
    Barrier &barrier = barrier_at(address);
    TensorMap map;

    memcpy(&map, opaque, sizeof map);
    require((uintptr_t)target % (map.twists * SWIZZLE_SIZE) == 0 &&
                column * ELEMENT_SIZE % PACK_SIZE == 0,
            "a box is misaligned");
    check_load(map.data, (map.height - 1) * map.stride + map.width);

    for (size_t line = 0; line < map.box_height; line++) {
        for (size_t offset = 0; offset < map.box_width; offset += PACK_SIZE) {
            size_t twist = line % map.twists * PACK_SIZE;
            size_t start = column * ELEMENT_SIZE + offset;
            Pack pack = {(char *)target + line * map.box_width + (offset ^ twist), {}};

            check_shared(pack.target);
            require(is_dynamic_shared(pack.target), "a copy to static memory is not emulated");
            if (row + line < map.height && start < map.width) {
                read_from_l2(pack.bytes, map.data + (row + line) * map.stride + start, PACK_SIZE);
            }
            memset(pack.target, 0xFF, PACK_SIZE);
            stage_of_pack[offset_in_dynamic_shared(pack.target) / PACK_SIZE] = stage_of(barrier);
            barrier.in_flight.push_back(pack);
        }
    }
    note_progress();
}

void note_shared_read(const void *address)
{
    Stages stage = is_dynamic_shared(address)
                       ? stage_of_pack[offset_in_dynamic_shared(address) / PACK_SIZE]
                       : 0;
    Reader &reader = readers[threadIdx.x];

    require((stage & ~reader.held) == 0,
            "a thread reads a stage before its wait, or after its release");
    reader.unfenced |= stage;
}

void end_barriers()
{
    if (barriers.empty()) {
        return;
    }

    for (const Barrier &barrier : barriers) {
        require(barrier.in_flight.empty(), "a block ends before its copies have landed");
    }
    barriers.clear();
    std::fill_n(readers, blockDim.x, Reader{});
    memset(stage_of_pack, 0, sizeof stage_of_pack);
}

} // namespace emulation

using namespace emulation;

cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult *result)
{
    Call call;

    require(strcmp(symbol, "cuTensorMapEncodeTiled") == 0 && result == nullptr,
            "this function of the driver is not emulated");
    if (call.error == cudaSuccess) {
        *function = (void *)encode_tiled;
    }
    return call.error;
}
