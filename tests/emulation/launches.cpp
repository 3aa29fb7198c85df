/* What a launch may ask for, and when its kernel runs. */
#include <algorithm>
#include <map>
#include <utility>

#include "tests/emulation/machine.h"

namespace emulation
{
namespace
{

constexpr size_t USUAL_SHARED_SIZE = 48 << 10;
constexpr size_t CHAINS_FOR_A_RACE = 20;

/* The dynamic shared memory that is allowed, by device and kernel. */
std::map<std::pair<int, const void *>, size_t> allowed_shared_sizes;

Work late_kernel;
bool is_chain_crowded;
size_t crowded_chains;

void check_shape(dim3 grid, dim3 block)
{
    require(grid.x > 0 && grid.y > 0 && grid.z > 0, "a grid is empty");
    require(grid.x <= INT32_MAX && grid.y <= 65535 && grid.z <= 65535, "a grid is too large");
    require(block.x > 0 && block.x <= MAX_THREADS, "a block is empty or too large");
    require(block.x % WARP_SIZE == 0 && block.y == 1 && block.z == 1,
            "this shape of block is not emulated");
}

size_t allowed_shared_size(const void *function)
{
    auto allowed = allowed_shared_sizes.find({current_device, function});

    return allowed != allowed_shared_sizes.end() ? allowed->second : USUAL_SHARED_SIZE;
}

/* A count is smaller than an address. A pair of counts may not be, but its low half is small. */
void check_pointers(const void *arguments, size_t size)
{
    require(size <= 4096, "a kernel's arguments are too large");

    for (size_t offset = 0; offset + sizeof(void *) <= size; offset += sizeof(void *)) {
        const void *word = nullptr;

        memcpy(&word, (const char *)arguments + offset, sizeof word);
        require((uintptr_t)word >> 44 == 0 || (uint32_t)(uintptr_t)word >> 20 == 0 ||
                    !is_host_memory(word),
                "a kernel is given a host pointer");
    }
}

struct Attributes {
    bool overlaps; /* The kernel may start before the one ahead of it has ended. */
    unsigned carve_out_percent;
};

Attributes read_attributes(const cudaLaunchConfig_t &config)
{
    Attributes attributes = {};

    for (unsigned index = 0; index < config.numAttrs; index++) {
        const cudaLaunchAttribute &attribute = config.attrs[index];

        require(card().major >= 9, "a launch has attributes on a card before sm_90");
        if (attribute.id == cudaLaunchAttributeProgrammaticStreamSerialization) {
            attributes.overlaps = attribute.val.programmaticStreamSerializationAllowed != 0;
        } else {
            require(attribute.id == cudaLaunchAttributePreferredSharedMemoryCarveout &&
                        attribute.val.sharedMemCarveout <= 100,
                    "this attribute of a launch is not emulated");
            attributes.carve_out_percent = attribute.val.sharedMemCarveout;
        }
    }
    return attributes;
}

/* Returns how many blocks an H100's processor has room for, as its driver rounds the carve-out. */
size_t room_for_blocks(unsigned percent, size_t shared_size)
{
    constexpr size_t SIZES[] = {0, 8, 16, 32, 64, 100, 132, 164, 196, 228};
    size_t block_size = shared_size + 1024;
    size_t wanted = std::max(size_t{228} * 1024 * percent / 100, block_size);
    const size_t *size =
        std::lower_bound(std::begin(SIZES), std::end(SIZES) - 1, (wanted + 1023) / 1024);

    return *size * 1024 / block_size;
}

void run(const cudaLaunchConfig_t &config, const Kernel &kernel, bool overlaps)
{
    if (poll_fault() == cudaSuccess) {
        set_dynamic_shared_size(config.dynamicSmemBytes);
        begin_kernel(kernel.name, overlaps);
        run_grid(config.gridDim, config.blockDim, kernel.thread);
        end_kernel();
        spend(1);
    }
}

/* On this card nothing waits for a chain's first kernel, which so takes effect last. */
void run_with_broken_waits(const cudaLaunchConfig_t &config, const Kernel &kernel)
{
    if (late_kernel == nullptr) {
        late_kernel = [=] { run(config, kernel, false); };
    } else {
        run(config, kernel, false);
    }
}

} // namespace

cudaError_t launch(const cudaLaunchConfig_t &config, const Kernel &kernel, const void *arguments,
                   size_t size)
{
    Call call;
    if (call.error != cudaSuccess) {
        return call.error;
    }

    check_shape(config.gridDim, config.blockDim);
    require(config.dynamicSmemBytes <= allowed_shared_size(kernel.function),
            "a launch has more shared memory than its kernel has asked for");
    check_pointers(arguments, size);

    auto work = [=, attributes = read_attributes(config)] {
        if (!attributes.overlaps) {
            end_chain();
            run(config, kernel, false);
            return;
        }

        if (config.dynamicSmemBytes > 100 << 10 &&
            room_for_blocks(attributes.carve_out_percent, config.dynamicSmemBytes) > 1) {
            counts.crowding_kernels++;
            is_chain_crowded = true;
        }
        if (setting_is("EMULATION_MACHINE", "broken-pdl") ||
            (setting_is("EMULATION_MACHINE", "racy") && crowded_chains == CHAINS_FOR_A_RACE)) {
            run_with_broken_waits(config, kernel);
        } else {
            run(config, kernel, true);
        }
    };
    enqueue(config.stream, work, counts.kernels);
    return cudaSuccess;
}

void end_chain()
{
    if (late_kernel != nullptr) {
        std::exchange(late_kernel, nullptr)();
    }
    crowded_chains += std::exchange(is_chain_crowded, false);
    forget_chain();
}

void reset_launches()
{
    allowed_shared_sizes.clear();
}

} // namespace emulation

using namespace emulation;

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *function)
{
    Call call;

    if (call.error == cudaSuccess) {
        *attributes = {};
        attributes->maxDynamicSharedSizeBytes = (int)allowed_shared_size(function);
    }
    return call.error;
}

cudaError_t cudaFuncSetAttribute(const void *function, cudaFuncAttribute attribute, int value)
{
    Call call;

    require(attribute == cudaFuncAttributeMaxDynamicSharedMemorySize,
            "this attribute of a kernel is not emulated");
    require((size_t)value <= card().most_shared,
            "a kernel asks for more shared memory than the card has");
    require((size_t)value >= allowed_shared_size(function),
            "a kernel's limit on shared memory is lowered, though a graph may need it");
    if (call.error == cudaSuccess) {
        allowed_shared_sizes[{current_device, function}] = (size_t)value;
    }
    return call.error;
}
