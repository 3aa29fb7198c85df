/* What the parts of the emulation, and the kernels, know of each other. */
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <mutex>

#include "common/dtype.h"
#include "tests/emulation/emulation.h"

namespace emulation
{

constexpr uint32_t WARP_SIZE = 32;
constexpr uint32_t MAX_THREADS = 1024; /* The most threads in a block. */
constexpr size_t PAGE = 4096;
constexpr size_t ARENA_SIZE = (size_t)8 << 30;
constexpr int DEVICE_COUNT = 2;

using Work = std::function<void()>;

/* devices.cpp */

extern EmulationCounts counts;
extern thread_local int current_device;
extern cudaError_t sticky_error;

[[noreturn]] void violation(const char *rule);

inline void require(bool holds, const char *rule)
{
    if (!holds) {
        violation(rule);
    }
}

bool setting_is(const char *name, const char *value);
size_t setting_or(const char *name, size_t otherwise);

struct Card {
    int major;
    int minor;
    size_t most_shared; /* The shared memory that one block may have. */
};

Card card();

inline bool has_tma()
{
    return card().major >= 9;
}

/* Every API function starts by making a Call, which holds the lock and has any error to return. */
struct Call {
    explicit Call(cudaError_t injected = cudaErrorUnknown);

    std::lock_guard<std::mutex> lock;
    cudaError_t error;
};

/* Returns the sticky error, if the fault file has caused one. */
cudaError_t poll_fault();

/* streams.cpp */

/* Adds to the stream, or to its capture. `count` goes up unless it is captured. */
void enqueue(cudaStream_t stream, Work work, size_t &count);

/* Enqueues work that is not a kernel, and so overlaps with nothing. */
void enqueue_in_turn(cudaStream_t stream, const Work &work);

bool is_capturing(cudaStream_t stream);

/* Calls that may wait for the whole device check this first. */
void require_no_capture();
void synchronize_device();

/* Runs the stream's work, but no more of it than `is_enough` asks for. */
void drain_until(cudaStream_t stream, const std::function<bool()> &is_enough);

void reset_streams();

/* events.cpp */

/* Advances the clock that events read by the time of so many kernels. Nothing else does. */
void spend(double kernels);
void reset_events();

/* launches.cpp */

struct Kernel {
    const void *function;
    const char *name; /* The mangled name of its arguments' type. */
    Work thread;
};

cudaError_t launch(const cudaLaunchConfig_t &config, const Kernel &kernel, const void *arguments,
                   size_t size);

/* The stream waits for all its kernels here. */
void end_chain();

void reset_launches();

/* overlap.cpp */

struct Range {
    const void *data;
    size_t size;
};

/*
 * Records the accesses of a kernel that admits the next at once, and waits before it touches these.
 */
void note_library_kernel(std::initializer_list<Range> reads, std::initializer_list<Range> writes);

void forget_chain();
void begin_kernel(const char *name, bool overlaps);
void end_kernel();
void begin_block();
void end_block();

/*
 * If one thread has waited for earlier kernels before a barrier, all count as having waited after
 * it.
 */
void pass_barrier();

void admit_next_kernel();
void await_earlier_kernels();
void read_from_l2(void *value, const void *address, size_t size);

/* memory.cpp */

/* The addresses of all device memory. */
extern char *const arena;

inline size_t offset_in_arena(const void *data)
{
    return (uintptr_t)data - (uintptr_t)arena;
}

inline bool is_in_arena(const void *data)
{
    return offset_in_arena(data) < ARENA_SIZE;
}

size_t device_capacity();

/* Returns whether the range lies within one live allocation of the current device. */
bool is_device_memory(const void *data, size_t size);
bool is_host_memory(const void *data);
bool is_pinned(const void *data, size_t size);

/* Device memory can be touched only while one of these lives. */
struct DeviceAccess {
    DeviceAccess();
    ~DeviceAccess();
};

void check_load(const void *address, size_t size);
void reset_memory();

/* fresh.cpp */

/* Fills with NaN. A large range must be part of a private mapping, which this maps over. */
void make_fresh(char *start, size_t size);
bool is_large(size_t size);

/* threads.cpp */

extern uint3 threadIdx asm("emulated_thread_index");
extern uint3 blockIdx asm("emulated_block_index");
extern uint3 blockDim asm("emulated_block_size");
extern uint3 gridDim asm("emulated_grid_size");

void run_grid(dim3 grid, dim3 block, const Work &kernel);

/* Waits at a barrier, and returns the number of threads whose `vote` is true. */
uint32_t wait_for_block(int line, bool vote);

/*
 * A thread that polls calls the first of these, and one that changes what others may be polling
 * calls the second. A block in which all threads only poll is in a deadlock.
 */
void yield_to_other_warps();
void note_progress();

bool is_on_threads_stack(const void *address);

/* Runs once, on the operands of all lanes, when the whole warp has asked for it at `line`. */
using Collective = void (*)(void *const *operands);
void join_warp(Collective collective, void *operands, int line);

/* pairs.cpp */

uint32_t multiply_add_pairs(DType dtype, uint32_t first, uint32_t second, uint32_t third);

/* warps.cpp */

uint64_t shuffle(unsigned mask, uint64_t bits, uint32_t source_lane, int line);
uint32_t ballot(unsigned mask, bool vote, int line);
void load_tiles(uint32_t *words, const void *row, bool transposes, int line);
void multiply_tiles(DType dtype, float *sums, const uint32_t *left, const uint32_t *right,
                    int line);

/* shared.cpp */

constexpr size_t DYNAMIC_SHARED_CAPACITY = 256 << 10;

/* The addresses of all dynamic shared memory. */
extern char *const dynamic_room;

inline size_t offset_in_dynamic_shared(const void *address)
{
    return (uintptr_t)address - (uintptr_t)dynamic_room;
}

inline bool is_dynamic_shared(const void *address)
{
    return offset_in_dynamic_shared(address) < DYNAMIC_SHARED_CAPACITY;
}

void set_dynamic_shared_size(size_t size);
void refresh_shared();
char *dynamic_shared();

/*
 * Checks that the 16 bytes at `address` are aligned, and are shared memory as far as we can tell.
 */
void check_shared(const void *address);

/* A null `source` gives zeros. */
void copy_async(void *target, const void *source);
void commit_copies();
void await_copies(size_t pending_groups);

/* tma.cpp; the first six are those of kernels/cuda/device/tma.cuh. */

void init_barrier(uint64_t *barrier, uint32_t arrivals);
void arrive(uint64_t *barrier);
void arrive_expecting(uint64_t *barrier, uint32_t size);
void await_phase(uint64_t *barrier, uint32_t parity);
void fence_before_tma();
void copy_box(void *target, const CUtensorMap *map, uint32_t column, uint32_t row,
              uint64_t *barrier);

/* Checks a load against the rules for stages. Any address will do. */
void note_shared_read(const void *address);

/* Call this when a block has ended. */
void end_barriers();

} // namespace emulation
