/* Dynamic shared memory, and cp.async. */
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <vector>

#include "tests/emulation/machine.h"

namespace emulation
{
namespace
{

constexpr size_t COPY_SIZE = 16;
constexpr size_t ALIGNMENT = 128;
constexpr size_t CAPACITY = DYNAMIC_SHARED_CAPACITY;
constexpr size_t GUARD_SIZE = 1 << 20;

/* Between two guards. What a launch gets ends at the second. */
char *reserve_room()
{
    void *start =
        mmap(nullptr, CAPACITY + 2 * GUARD_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    require(start != MAP_FAILED &&
                mprotect((char *)start + GUARD_SIZE, CAPACITY, PROT_READ | PROT_WRITE) == 0,
            "there is no address space left");
    return (char *)start + GUARD_SIZE;
}

char *dynamic_start;
size_t dynamic_size;

struct Copy {
    void *target;
    size_t group;
    char bytes[COPY_SIZE];
};

/* One thread's, oldest first. */
struct Copies {
    std::vector<Copy> in_flight;
    size_t committed_groups;
};

Copies copies_of_thread[MAX_THREADS];

} // namespace

char *const dynamic_room = reserve_room();

void set_dynamic_shared_size(size_t size)
{
    dynamic_start = dynamic_room + (CAPACITY - size) / ALIGNMENT * ALIGNMENT;
    dynamic_size = size;
    ASAN_POISON_MEMORY_REGION(dynamic_room, CAPACITY);
    ASAN_UNPOISON_MEMORY_REGION(dynamic_start, size);
}

void refresh_shared()
{
    make_fresh(dynamic_start, dynamic_size);
    for (uint32_t thread = 0; thread < blockDim.x; thread++) {
        copies_of_thread[thread].in_flight.clear();
    }
}

char *dynamic_shared()
{
    return dynamic_start;
}

void check_shared(const void *address)
{
    bool is_dynamic =
        (uintptr_t)address - (uintptr_t)dynamic_room + GUARD_SIZE < CAPACITY + 2 * GUARD_SIZE;

    require((uintptr_t)address % COPY_SIZE == 0, "an address in shared memory is misaligned");
    if (is_dynamic) {
        require(address >= dynamic_start &&
                    (const char *)address + COPY_SIZE <= dynamic_start + dynamic_size,
                "an address is outside the shared memory that the launch gave");
    } else {
        require(!is_in_arena(address) && !is_on_threads_stack(address),
                "an address is not in shared memory");

        /* ASan knows the bounds of static arrays, but does not watch the loads of warps.cpp. */
        (void)((const volatile char *)address)[COPY_SIZE - 1];
    }
}

/* The bytes may land at any time until the wait, so until then they are neither old nor new. */
void copy_async(void *target, const void *source)
{
    Copies &copies = copies_of_thread[threadIdx.x];
    Copy copy = {target, copies.committed_groups, {}};

    check_shared(target);
    if (source != nullptr) {
        read_from_l2(copy.bytes, source, COPY_SIZE);
    }
    copies.in_flight.push_back(copy);
    memset(target, 0xFF, COPY_SIZE);
}

void commit_copies()
{
    copies_of_thread[threadIdx.x].committed_groups++;
}

void await_copies(size_t pending_groups)
{
    Copies &copies = copies_of_thread[threadIdx.x];
    auto copy = copies.in_flight.begin();

    while (copy != copies.in_flight.end() &&
           copy->group + pending_groups < copies.committed_groups) {
        memcpy(copy->target, copy->bytes, COPY_SIZE);
        ++copy;
    }
    copies.in_flight.erase(copies.in_flight.begin(), copy);
}

} // namespace emulation
