/*
 * The rules for kernels that overlap, which kernels/cuda/device/instructions.cuh states.
 *
 * Kernels run one after another here, so a fault would do no harm. Instead we note every byte that
 * a kernel touches. What a thread touches before its wait is compared with the bytes of the kernels
 * that could still be running on a GPU.
 *
 * A chain is the kernels since the last point at which the stream waited for everything. A kernel
 * starts knowing that all before the previous one have ended only if a block of the previous one
 * waited before it admitted. Otherwise it knows no more than the previous one did at its start.
 */
#include <cxxabi.h>

#include <cstdio>

#include "tests/emulation/byte_set.h"

namespace emulation
{
namespace
{

struct Footprint {
    ByteSet read;
    ByteSet written;

    void clear()
    {
        read.clear();
        written.clear();
    }
};

Footprint of_this_kernel;
Footprint of_unfinished;
ByteSet written_in_chain;

struct {
    const char *name;
    bool overlaps;
    bool has_waited;
    bool waited_before_admitting; /* In at least one block. */
} kernel;

struct {
    bool has_waited;
    bool admitted_before_waiting; /* In at least one thread. */
    bool thread_has_waited[MAX_THREADS];
} block;

bool is_instrumented;
Range watched;

void count_if_watched(const void *address, size_t size)
{
    if ((uintptr_t)address - (uintptr_t)watched.data < watched.size) {
        counts.watched_bytes += size;
    }
}

bool has_waited()
{
    return block.thread_has_waited[threadIdx.x];
}

[[noreturn]] void fault_of_kernel(const char *rule)
{
    fprintf(stderr, "In the kernel that takes %s, on a grid of %u x %u x %u:\n",
            abi::__cxa_demangle(kernel.name, nullptr, nullptr, nullptr), gridDim.x, gridDim.y,
            gridDim.z);
    violation(rule);
}

void forbid(const ByteSet &bytes, size_t offset, size_t size, const char *rule)
{
    if (bytes.has_any(offset, size)) {
        fprintf(stderr, "Thread %u of block (%u, %u, %u) touches %zu bytes at %p.\n", threadIdx.x,
                blockIdx.x, blockIdx.y, blockIdx.z, size, (void *)(arena + offset));
        fault_of_kernel(rule);
    }
}

__attribute__((noinline)) void note_read(const void *address, size_t size, bool is_fresh)
{
    size_t offset = offset_in_arena(address);

    if (!is_in_arena(address)) {
        return;
    }
    if (!has_waited() && written_in_chain.has_any(offset, size)) {
        forbid(of_unfinished.written, offset, size,
               "before its wait, a kernel reads what an unfinished kernel writes");
        if (!is_fresh) {
            forbid(written_in_chain, offset, size,
                   "before its wait, a kernel reads an earlier kernel's output through L1");
        }
    }
    of_this_kernel.read.add(offset, size);
    count_if_watched(address, size);
}

__attribute__((noinline)) void note_write(const void *address, size_t size)
{
    size_t offset = offset_in_arena(address);

    if (!is_in_arena(address)) {
        return;
    }
    if (!has_waited()) {
        forbid(of_unfinished.written, offset, size,
               "before its wait, a kernel writes what an unfinished kernel writes");
        forbid(of_unfinished.read, offset, size,
               "before its wait, a kernel writes what an unfinished kernel reads");
    }
    of_this_kernel.written.add(offset, size);
}

/* The usual cases, without a further call. */
template <size_t SIZE, bool WRITES> void note_access(const void *address)
{
    if (!is_in_arena(address)) {
        if (!WRITES && is_dynamic_shared(address)) {
            note_shared_read(address);
        }
        return;
    }

    if (has_waited()) {
        (WRITES ? of_this_kernel.written : of_this_kernel.read).add<SIZE>(offset_in_arena(address));
        count_if_watched(address, WRITES ? 0 : SIZE);
    } else if (WRITES) {
        note_write(address, SIZE);
    } else {
        note_read(address, SIZE, false);
    }
}

void add_to_chain(bool waited_before_admitting)
{
    counts.read_bytes += of_this_kernel.read.count();
    counts.written_bytes += of_this_kernel.written.count();

    if (waited_before_admitting) {
        of_unfinished.clear();
    }
    of_unfinished.read.add(of_this_kernel.read);
    of_unfinished.written.add(of_this_kernel.written);
    written_in_chain.add(of_this_kernel.written);
    of_this_kernel.clear();
}

void inform_all_threads()
{
    memset(block.thread_has_waited, block.has_waited, blockDim.x);
}

} // namespace

void forget_chain()
{
    of_unfinished.clear();
    written_in_chain.clear();
}

void begin_kernel(const char *name, bool overlaps)
{
    kernel = {name, overlaps};
}

void end_kernel()
{
    if (!kernel.has_waited) {
        fault_of_kernel("no block of an overlapping kernel waits, which breaks the chain");
    }
    add_to_chain(kernel.waited_before_admitting);
}

void begin_block()
{
    block.has_waited = !kernel.overlaps;
    block.admitted_before_waiting = false;
    inform_all_threads();
}

void pass_barrier()
{
    inform_all_threads();
}

void end_block()
{
    kernel.has_waited |= block.has_waited;
    kernel.waited_before_admitting |= block.has_waited && !block.admitted_before_waiting;
}

void admit_next_kernel()
{
    block.admitted_before_waiting |= !has_waited();
}

void await_earlier_kernels()
{
    block.thread_has_waited[threadIdx.x] = true;
    block.has_waited = true;
}

void read_from_l2(void *value, const void *address, size_t size)
{
    note_read(address, size, true);
    memcpy(value, address, size);
}

void note_library_kernel(std::initializer_list<Range> reads, std::initializer_list<Range> writes)
{
    auto add = [](ByteSet &bytes, Range range) {
        require(range.size == 0 || is_device_memory(range.data, range.size),
                "a library's kernel touches what is no device memory");
        bytes.add(offset_in_arena(range.data), range.size);
    };

    for (Range range : reads) {
        add(of_this_kernel.read, range);
    }
    for (Range range : writes) {
        add(of_this_kernel.written, range);
    }
    add_to_chain(false);
}

} // namespace emulation

using namespace emulation;

bool emulation_sees_accesses(void)
{
    return is_instrumented;
}

void emulation_watch(const void *data, size_t size)
{
    watched = {data, size};
}

/*
 * Kernels are compiled as for ThreadSanitizer, so they call these before each load and store. The
 * sanitizer's own library is not linked.
 */
extern "C" {

#define HOOKS(SIZE)                        \
    void __tsan_read##SIZE(void *address)  \
    {                                      \
        note_access<SIZE, false>(address); \
    }                                      \
    void __tsan_write##SIZE(void *address) \
    {                                      \
        note_access<SIZE, true>(address);  \
    }

HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)

void __tsan_read_range(void *address, size_t size)
{
    note_read(address, size, false);
}

void __tsan_write_range(void *address, size_t size)
{
    note_write(address, size);
}

void __tsan_init()
{
    is_instrumented = true;
}
}
