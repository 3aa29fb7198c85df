/* Events, on a clock that gives the same times in every run. */
#include <memory>
#include <optional>
#include <random>

#include "tests/emulation/registry.h"

using namespace emulation;

/* The stream shares `time`, because an event may be recorded again or destroyed meanwhile. */
struct CUevent_st {
    int device = current_device;
    bool has_timing = true;
    cudaStream_t stream = nullptr;
    std::shared_ptr<std::optional<double>> time;
};

namespace
{

/* This is long, so that the loops which the warm-up bounds by the GPU's time end soon. */
constexpr double KERNEL_MICROSECONDS = 20'000;

Registry<CUevent_st> events;
std::minstd_rand noise; // NOLINT(cert-msc32-c,cert-msc51-cpp): it is to repeat in every run.
double now;

double time_of(cudaEvent_t handle)
{
    const CUevent_st &event = events.get(handle);
    std::optional<double> time = event.time != nullptr ? *event.time : std::nullopt;

    require(event.has_timing, "an event without timing is asked for its time");
    if (!time.has_value()) {
        violation("an event is asked for its time before anyone has waited for it");
    }
    return *time;
}

} // namespace

namespace emulation
{

void spend(double kernels)
{
    bool is_noisy = setting_is("EMULATION_MACHINE", "noisy");
    bool is_delayed = is_noisy && noise() % 8 == 0;
    double microseconds =
        is_noisy || setting_is("EMULATION_MACHINE", "racy") ? 100 : KERNEL_MICROSECONDS;

    now += (kernels + (is_delayed ? 5 : 0)) * microseconds;
}

void reset_events()
{
    events.objects.clear();
    now = 0;
}

} // namespace emulation

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    Call call;

    if (call.error == cudaSuccess) {
        *event = events.create();
        (*event)->has_timing = (flags & cudaEventDisableTiming) == 0;
    }
    return call.error;
}

cudaError_t cudaEventCreate(cudaEvent_t *event)
{
    return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    return events.destroy(event);
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream)
{
    Call call;
    if (call.error != cudaSuccess) {
        return call.error;
    }

    CUevent_st &event = events.get(handle);
    require(event.device == current_device, "an event is not the current device's");
    require(!is_capturing(stream), "events in a capture are not emulated");

    event.stream = stream;
    event.time = std::make_shared<std::optional<double>>();
    enqueue_in_turn(stream, [time = event.time] { *time = now; });
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle)
{
    Call call;
    const CUevent_st &event = events.get(handle);
    auto has_happened = [&] { return event.time == nullptr || event.time->has_value(); };

    if (!has_happened()) {
        drain_until(event.stream, has_happened);
    }
    counts.waits++;
    return call.error != cudaSuccess ? call.error : sticky_error;
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end)
{
    Call call;

    if (call.error == cudaSuccess) {
        *milliseconds = (float)((time_of(end) - time_of(start)) / 1000);
    }
    return call.error;
}
