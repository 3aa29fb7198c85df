/* Fresh memory is NaN. Most of a large allocation is never used, so it is filled only on demand. */
#include <sys/mman.h>
#include <unistd.h>

#include <vector>

#include "tests/emulation/machine.h"

namespace emulation
{
namespace
{

constexpr char NAN_BYTE = '\xFF';
constexpr size_t PATTERN_SIZE = 4 << 20;

int create_pattern()
{
    int file = memfd_create("fresh memory", MFD_CLOEXEC);
    std::vector<char> piece(16 * PAGE, NAN_BYTE);

    for (size_t size = 0; size < PATTERN_SIZE; size += piece.size()) {
        require(write(file, piece.data(), piece.size()) == (ssize_t)piece.size(),
                "the host has no memory");
    }
    return file;
}

/* The system copies a page of the pattern when it is first written. */
void map_pattern(char *place)
{
    static const int pattern = create_pattern();

    require(mmap(place, PATTERN_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, pattern,
                 0) == place,
            "there is no address space left");
}

} // namespace

bool is_large(size_t size)
{
    return size >= 4 * PATTERN_SIZE;
}

void make_fresh(char *start, size_t size)
{
    size_t done = 0;

    if (is_large(size)) {
        done = -(uintptr_t)start % PAGE;
        memset(start, NAN_BYTE, done);

        for (; done + PATTERN_SIZE <= size; done += PATTERN_SIZE) {
            map_pattern(start + done);
        }
    }
    memset(start + done, NAN_BYTE, size - done);
}

} // namespace emulation
