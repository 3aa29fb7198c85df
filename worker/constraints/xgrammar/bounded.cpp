#include "worker/constraints/xgrammar/bounded.h"

#include <algorithm>
#include <pthread.h>
#include <string>

extern "C" {
#include "common/cancellation.h"
#include "common/system.h"
}

#include "worker/constraints/xgrammar/meter.h"

/* Strings are instantiated here, since the copy in libstdc++.so would allocate past the meter. */
template class std::basic_string<char>;

namespace
{

constexpr size_t LEAST_STACK_SIZE = 2 << 20;
constexpr size_t STACK_FOR_SOURCE_BYTE = 2 << 10;
constexpr size_t MOST_STACK_SIZE = 32 << 20;
constexpr std::chrono::milliseconds TIME_BETWEEN_CHECKS{20};

struct Run {
    std::packaged_task<void()> task;
    double seconds;
};

void *thread_main(void *argument)
{
    auto *run = static_cast<Run *>(argument);

    run->task();
    run->seconds = system_thread_seconds();
    return nullptr;
}

Status start_thread(Run *run, size_t source_size, pthread_t *thread)
{
    size_t stack_size = LEAST_STACK_SIZE + source_size * STACK_FOR_SOURCE_BYTE;
    pthread_attr_t attributes;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, std::min(stack_size, MOST_STACK_SIZE));
    int error = pthread_create(thread, &attributes, thread_main, run);
    pthread_attr_destroy(&attributes);

    return error == 0 ? success() : out_of_memory("a grammar");
}

/* Returns the processor time that a thread has used, or zero if the thread has just ended. */
double processor_seconds(pthread_t thread)
{
    clockid_t clock = 0;
    timespec time{};

    if (pthread_getcpuclockid(thread, &clock) == 0) {
        clock_gettime(clock, &time);
    }
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

Status watch(pthread_t thread, const std::future<void> &result, double most_seconds)
{
    while (result.wait_for(TIME_BETWEEN_CHECKS) != std::future_status::ready) {
        TRY(cancellation_check());
        if (processor_seconds(thread) > most_seconds) {
            return failure(STATUS_OUT_OF_RANGE, "its grammar takes too long to compile");
        }
    }
    return success();
}

} // namespace

Status run_bounded(const std::function<void()> &work, size_t source_size, XgAllowance *allowance,
                   size_t *kept_bytes)
{
    Meter meter{(ptrdiff_t)allowance->bytes};
    Run run{std::packaged_task<void()>([&] {
        Metering metering(&meter);
        work();
    })};
    auto result = run.task.get_future();
    pthread_t thread;

    TRY(start_thread(&run, source_size, &thread));
    Status status = watch(thread, result, allowance->seconds);
    meter.is_unwanted = failed(status);
    pthread_join(thread, nullptr);
    allowance->seconds -= run.seconds;
    TRY(status);

    if (meter.has_passed_limit) {
        return failure(STATUS_OUT_OF_RANGE, "its grammar takes too much memory to compile");
    }
    result.get();
    *kept_bytes = (size_t)std::max<ptrdiff_t>(meter.bytes, 0);
    return success();
}
