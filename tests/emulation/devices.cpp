/* Devices, errors and planted faults. */
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "tests/emulation/machine.h"

namespace emulation
{

EmulationCounts counts;
thread_local int current_device;
cudaError_t sticky_error;

namespace
{

std::mutex mutex;
thread_local cudaError_t last_error;
size_t failing_call;
bool failure_sticks;

} // namespace

void violation(const char *rule)
{
    fprintf(stderr, "CUDA emulation: %s\n", rule);
    abort();
}

bool setting_is(const char *name, const char *value)
{
    const char *setting = getenv(name);

    return setting != nullptr && strcmp(setting, value) == 0;
}

size_t setting_or(const char *name, size_t otherwise)
{
    const char *setting = getenv(name);

    return setting != nullptr ? strtoull(setting, nullptr, 10) : otherwise;
}

Card card()
{
    if (setting_is("EMULATION_MACHINE", "old-gpu")) {
        return {7, 5, 64 << 10};
    }
    return setting_is("EMULATION_MACHINE", "sm80") || setting_is("EMULATION_MACHINE", "noisy")
               ? Card{8, 0, 99 << 10}
               : Card{9, 0, 227 << 10};
}

Call::Call(cudaError_t injected) : lock(mutex), error(sticky_error)
{
    if (++counts.calls == failing_call && error == cudaSuccess) {
        sticky_error = failure_sticks ? cudaErrorIllegalAddress : cudaSuccess;
        error = failure_sticks ? sticky_error : injected;
    }
    if (error != cudaSuccess) {
        last_error = error;
    }
}

cudaError_t poll_fault()
{
    const char *path = getenv("EMULATION_FAULT_FILE");

    if (path != nullptr && access(path, F_OK) == 0) {
        sticky_error = cudaErrorIllegalAddress;
    }
    return sticky_error;
}

} // namespace emulation

using namespace emulation;

EmulationCounts emulation_counts(void)
{
    std::lock_guard<std::mutex> lock(mutex);
    return counts;
}

void emulation_fail_call(size_t number, bool is_sticky)
{
    failing_call = number;
    failure_sticks = is_sticky;
}

void emulation_reset(void)
{
    reset_streams();
    reset_events();
    reset_launches();
    reset_memory();
    counts = {};
    failing_call = 0;
    sticky_error = last_error = cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *version)
{
    Call call;

    if (call.error == cudaSuccess) {
        *version = setting_is("EMULATION_MACHINE", "no-driver")    ? 0
                   : setting_is("EMULATION_MACHINE", "old-driver") ? 11080
                                                                   : CUDART_VERSION;
    }
    return call.error;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    Call call;

    if (setting_is("EMULATION_MACHINE", "no-driver") ||
        setting_is("EMULATION_MACHINE", "old-driver")) {
        return cudaErrorInsufficientDriver;
    }
    if (setting_is("EMULATION_MACHINE", "no-gpu")) {
        return cudaErrorNoDevice;
    }
    if (call.error == cudaSuccess) {
        *count = DEVICE_COUNT;
    }
    return call.error;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device)
{
    Call call;

    require(device >= 0 && device < DEVICE_COUNT, "there is no such device");
    *properties = {};
    snprintf(properties->name, sizeof properties->name, "an emulation on the host");
    properties->major = card().major;
    properties->minor = card().minor;
    properties->multiProcessorCount = (int)setting_or("EMULATION_PROCESSORS", 3);
    properties->sharedMemPerBlockOptin = card().most_shared;
    properties->totalGlobalMem = device_capacity();
    return call.error;
}

cudaError_t cudaSetDevice(int device)
{
    Call call;

    require(device >= 0 && device < DEVICE_COUNT, "there is no such device");
    if (call.error == cudaSuccess) {
        current_device = device;
    }
    return call.error;
}

cudaError_t cudaGetLastError(void)
{
    return std::exchange(last_error, cudaSuccess);
}

const char *cudaGetErrorString(cudaError_t error)
{
    return error == cudaErrorMemoryAllocation ? "out of memory"
           : error == cudaErrorIllegalAddress ? "an illegal memory access was encountered"
                                              : "unknown error";
}
