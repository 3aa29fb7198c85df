#include "worker/constraints/xgrammar_parse.h"

#include <atomic>
#include <future>
#include <pthread.h>

extern "C" {
#include "common/system.h"
}

namespace
{

constexpr size_t LEAST_STACK_SIZE = 2 << 20;
constexpr size_t STACK_FOR_SOURCE_BYTE = 2 << 10;
constexpr size_t MOST_STACK_SIZE = 32 << 20;
constexpr std::chrono::milliseconds TIME_BETWEEN_CHECKS{20};

/* It is no std::exception, because XGrammar catches those and goes on. */
struct Interruption {
};

struct Parse {
    std::packaged_task<xgrammar::CompiledGrammar()> task;
    size_t most_bytes;
    ptrdiff_t bytes;
    double seconds;
    std::atomic<bool> is_unwanted;
};

thread_local Parse *current;

void *run(void *parse)
{
    current = static_cast<Parse *>(parse);
    current->task();
    current->seconds = system_thread_seconds();
    return nullptr;
}

Status start_thread(Parse *parse, size_t source_size, pthread_t *thread)
{
    size_t stack_size = LEAST_STACK_SIZE + source_size * STACK_FOR_SOURCE_BYTE;
    pthread_attr_t attributes;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, std::min(stack_size, MOST_STACK_SIZE));
    int error = pthread_create(thread, &attributes, run, parse);
    pthread_attr_destroy(&attributes);

    return error == 0 ? success() : out_of_memory("a grammar");
}

/* Zero if the thread has just ended. */
double processor_seconds(pthread_t thread)
{
    clockid_t clock = 0;
    timespec time{};

    if (pthread_getcpuclockid(thread, &clock) == 0) {
        clock_gettime(clock, &time);
    }
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

} // namespace

/* deploy/xgrammar.sh makes these two XGrammar's operator new and operator delete. */
extern "C" void *xg_allocate(size_t size)
{
    if (current != nullptr) {
        current->bytes += (ptrdiff_t)size;
        if (current->is_unwanted || current->bytes > (ptrdiff_t)current->most_bytes) {
            throw Interruption();
        }
    }
    return operator new(size);
}

extern "C" void xg_free(void *memory, size_t size) noexcept
{
    if (current != nullptr) {
        current->bytes -= (ptrdiff_t)size;
    }
    operator delete(memory);
}

Status xg_parse(xgrammar::GrammarCompiler &compiler, Text source, const XgLimits &limits,
                xgrammar::CompiledGrammar *compiled, double *seconds)
{
    auto work = [&] { return compiler.CompileStructuralTag({source.data, source.size}); };
    Parse parse{decltype(Parse::task)(work), limits.most_working_bytes};
    auto result = parse.task.get_future();
    Status status = success();
    pthread_t thread;

    TRY(start_thread(&parse, source.size, &thread));
    while (!failed(status) && result.wait_for(TIME_BETWEEN_CHECKS) != std::future_status::ready) {
        status = limits.check(0, processor_seconds(thread));
    }
    parse.is_unwanted = failed(status);
    pthread_join(thread, nullptr);
    TRY(status);

    try {
        *compiled = result.get();
    } catch (const Interruption &) {
        return failure(STATUS_INVALID_ARGUMENT, "its grammar takes over %zu MiB to compile",
                       limits.most_working_bytes >> 20);
    }
    *seconds = parse.seconds;
    return success();
}
