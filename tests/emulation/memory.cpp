/* Device memory is a range of addresses that is protected except while the device works. */
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <cstdlib>
#include <map>
#include <vector>

#include "tests/emulation/machine.h"

namespace emulation
{
namespace
{

/* cudaMalloc promises 256 bytes of alignment, so it gives no more. */
constexpr size_t LEAD = PAGE + 256;

struct Allocation {
    size_t size;
    int device;
};

using Allocations = std::map<const char *, Allocation>;

/* Maps at `place`, or anywhere if that is null. */
char *map_zeros(char *place, size_t size, int protection)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (place != nullptr ? MAP_FIXED : 0);
    void *start = mmap(place, size, protection, flags, -1, 0);

    require(start != MAP_FAILED, "there is no address space left");
    madvise(start, size, MADV_HUGEPAGE); /* mprotect takes time for every page in use. */
    return (char *)start;
}

Allocations on_device;
Allocations pinned;
Allocations registered;
size_t used[DEVICE_COUNT];

/* Returns the size with guard zones on both sides. */
size_t footprint(size_t size)
{
    return (LEAD + size + 2 * PAGE - 1) / PAGE * PAGE;
}

const Allocation *find(const Allocations &allocations, const void *data, size_t size)
{
    auto found = allocations.upper_bound((const char *)data);
    if (found == allocations.begin()) {
        return nullptr;
    }

    --found;
    size_t offset = (uintptr_t)data - (uintptr_t)found->first;
    return offset + size <= found->second.size ? &found->second : nullptr;
}

char *find_room(size_t size)
{
    const char *start = arena;

    for (const auto &[data, allocation] : on_device) {
        if (start + footprint(size) <= data - LEAD) {
            break;
        }
        start = data - LEAD + footprint(allocation.size);
    }
    return arena + (start - arena);
}

void release(const char *data, const Allocation &allocation)
{
    if (is_large(allocation.size)) {
        map_zeros(const_cast<char *>(data) - LEAD, footprint(allocation.size), PROT_NONE);
    }
    ASAN_POISON_MEMORY_REGION(data, allocation.size);
    used[allocation.device] -= allocation.size;
}

/* Small allocations come from malloc, where ASan guards them. */
char *allocate_on_host(size_t size)
{
    char *data =
        is_large(size) ? map_zeros(nullptr, size, PROT_READ | PROT_WRITE) : (char *)malloc(size);

    require(data != nullptr, "the host has no memory");
    make_fresh(data, size);
    return data;
}

void free_on_host(const char *data, size_t size)
{
    if (is_large(size)) {
        munmap(const_cast<char *>(data), size);
    } else {
        free(const_cast<char *>(data));
    }
}

} // namespace

char *const arena = map_zeros(nullptr, ARENA_SIZE, PROT_NONE);

size_t device_capacity()
{
    return setting_or("EMULATION_MEMORY_MIB", 2048) << 20;
}

bool is_device_memory(const void *data, size_t size)
{
    const Allocation *allocation = find(on_device, data, size);

    return allocation != nullptr && allocation->device == current_device;
}

bool is_host_memory(const void *data)
{
    unsigned char is_resident = 0;
    const char *page = (const char *)data - (uintptr_t)data % PAGE;

    return !is_in_arena(data) && mincore(const_cast<char *>(page), 1, &is_resident) == 0;
}

bool is_pinned(const void *data, size_t size)
{
    return find(pinned, data, size) != nullptr || find(registered, data, size) != nullptr;
}

DeviceAccess::DeviceAccess()
{
    require(mprotect(arena, ARENA_SIZE, PROT_READ | PROT_WRITE) == 0, "mprotect failed");
}

/* The same tests run without ASan too, so only there is the time spent on protecting. */
DeviceAccess::~DeviceAccess()
{
#ifndef __SANITIZE_ADDRESS__
    mprotect(arena, ARENA_SIZE, PROT_NONE);
#endif
}

void check_load(const void *address, size_t size)
{
    require((uintptr_t)address % 16 == 0 && size % 16 == 0, "a kernel's load is misaligned");
    require(is_device_memory(address, size), "a kernel's load is not within device memory");
}

void reset_memory()
{
    for (const auto &[data, allocation] : on_device) {
        release(data, allocation);
    }
    for (const auto &[data, allocation] : pinned) {
        free_on_host(data, allocation.size);
    }
    on_device.clear();
    pinned.clear();
    registered.clear();
}

} // namespace emulation

using namespace emulation;

cudaError_t cudaMalloc(void **data, size_t size)
{
    Call call(cudaErrorMemoryAllocation);
    if (call.error != cudaSuccess) {
        return call.error;
    }

    require_no_capture();
    if (size > device_capacity() - used[current_device]) {
        return cudaErrorMemoryAllocation;
    }

    char *room = find_room(size);
    char *start = room + LEAD;
    DeviceAccess access;

    ASAN_POISON_MEMORY_REGION(room, footprint(size));
    ASAN_UNPOISON_MEMORY_REGION(start, size);
    make_fresh(start, size);
    *data = start;

    on_device[start] = {size, current_device};
    used[current_device] += size;
    counts.allocations++;
    counts.live_objects++;
    return cudaSuccess;
}

cudaError_t cudaFree(void *data)
{
    Call call;
    if (sticky_error != cudaSuccess || data == nullptr) {
        return call.error;
    }

    auto found = on_device.find((const char *)data);
    require(found != on_device.end(), "cudaFree of what cudaMalloc did not give");
    synchronize_device();

    release(found->first, found->second);
    on_device.erase(found);
    counts.frees++;
    counts.live_objects--;
    return call.error;
}

cudaError_t cudaMallocHost(void **data, size_t size)
{
    Call call(cudaErrorMemoryAllocation);
    if (call.error != cudaSuccess) {
        return call.error;
    }

    require_no_capture();
    *data = allocate_on_host(size);
    pinned[(const char *)*data] = {size, current_device};
    counts.allocations++;
    counts.live_objects++;
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **data, size_t size, unsigned flags)
{
    require((flags & cudaHostAllocMapped) == 0, "mapped host memory is not emulated");
    return cudaMallocHost(data, size);
}

cudaError_t cudaFreeHost(void *data)
{
    Call call;
    if (call.error != cudaSuccess || data == nullptr) {
        /* A driver keeps it until the process ends, so it is no leak of the caller's. */
        static auto *const abandoned = new std::vector<void *>;
        abandoned->push_back(data);
        return call.error;
    }

    auto found = pinned.find((const char *)data);
    require(found != pinned.end(), "cudaFreeHost of memory that is not pinned");
    synchronize_device();

    free_on_host(found->first, found->second.size);
    pinned.erase(found);
    counts.frees++;
    counts.live_objects--;
    return cudaSuccess;
}

cudaError_t cudaHostRegister(void *data, size_t size, unsigned flags)
{
    Call call(cudaErrorMemoryAllocation);
    if (call.error != cudaSuccess) {
        return call.error;
    }

    require_no_capture();
    require((flags & cudaHostRegisterMapped) == 0, "mapped host memory is not emulated");
    require(size > 0 && is_host_memory(data), "what is registered is no host memory");
    require(!is_pinned(data, 1) && !is_pinned((char *)data + size - 1, 1),
            "host memory is pinned twice");

    registered[(const char *)data] = {size, current_device};
    counts.allocations++;
    counts.live_objects++;
    return cudaSuccess;
}

cudaError_t cudaHostUnregister(void *data)
{
    Call call;
    if (call.error != cudaSuccess) {
        return call.error;
    }

    require(registered.erase((const char *)data) == 1, "what is unregistered was not registered");
    synchronize_device();
    counts.frees++;
    counts.live_objects--;
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total)
{
    Call call;

    if (call.error == cudaSuccess) {
        *total = device_capacity();
        *available = *total - used[current_device];
    }
    return call.error;
}
