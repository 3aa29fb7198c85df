/*
 * This machine's limits. `machine BYTES THREADS DEVICE` answers each line of its input with a fresh
 * measurement: bytes read per second, and floating-point operations per second.
 *
 * They are the yardsticks for a step, so they get every advantage: huge pages, the device's widest
 * vectors, and whichever way of reading is fastest. They share no inner loop with the kernels.
 */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "common/sizes.h"
#include "common/system.h"
#include "common/thread_pool.h"
#include "kernels/backend.h"

#define TASK_SIZE (3 * MEBIBYTE)

enum {
    PASSES = 3,
    PREFETCH_BYTES = 2048,
    CHAINS = 12, /* Independent sums, to fill the pipelines. */
    CHAIN_LENGTH = 1 << 18,
    TASKS_PER_THREAD = 32,
};

typedef struct {
    const char *memory;
    size_t streams;
    bool prefetches;
    atomic_uint_fast64_t checksum; /* Keeps the work from being optimised away. */
} Work;

/* One word of a cache line brings all of it. */
static void read_task(void *context, size_t task, size_t thread)
{
    (void)thread;
    Work *work = context;
    size_t streams = work->streams;
    size_t length = TASK_SIZE / streams;
    bool prefetches = work->prefetches;
    uint64_t sum = 0;

    for (size_t offset = 0; offset < length; offset += CACHE_LINE) {
        const char *line = work->memory + task * TASK_SIZE + offset;

        for (size_t stream = 0; stream < streams; stream++, line += length) {
            if (prefetches) {
                __builtin_prefetch(line + PREFETCH_BYTES, 0, 2);
            }
            sum ^= *(const uint64_t *)line;
        }
    }
    work->checksum += sum;
}

#define MULTIPLY_TASK(name, attributes, Floats, multiply_add)                        \
    attributes static void name(void *context, size_t task, size_t thread)           \
    {                                                                                \
        Floats factor = (Floats){0} + 1 / (float)(thread + 2);                       \
        Floats sums[CHAINS];                                                         \
                                                                                     \
        for (size_t chain = 0; chain < CHAINS; chain++) {                            \
            sums[chain] = factor + (float)(task + chain);                            \
        }                                                                            \
        for (size_t step = 0; step < CHAIN_LENGTH; step++) {                         \
            _Pragma("GCC unroll 16") for (size_t chain = 0; chain < CHAINS; chain++) \
            {                                                                        \
                sums[chain] = multiply_add(sums[chain], factor, factor);             \
            }                                                                        \
        }                                                                            \
        for (size_t chain = 1; chain < CHAINS; chain++) {                            \
            sums[0] += sums[chain];                                                  \
        }                                                                            \
        for (size_t lane = 0; lane < sizeof(Floats) / sizeof(float); lane++) {       \
            ((Work *)context)->checksum += (uint64_t)sums[0][lane];                  \
        }                                                                            \
    }

typedef float FourFloats __attribute__((vector_size(16)));

#if defined(__aarch64__)
#define MULTIPLY_ADD(first, second, addend) vfmaq_f32(addend, first, second)
#else
#define MULTIPLY_ADD(first, second, addend) ((first) * (second) + (addend))
#endif

MULTIPLY_TASK(multiply_4, /* For any processor. */, FourFloats, MULTIPLY_ADD)

#if defined(__x86_64__)
MULTIPLY_TASK(multiply_8, __attribute__((target("fma"))), __m256, _mm256_fmadd_ps)
MULTIPLY_TASK(multiply_16, __attribute__((target("avx512f"))), __m512, _mm512_fmadd_ps)
#endif

static int compare_times(const void *first, const void *second)
{
    double difference = *(const double *)first - *(const double *)second;

    return (difference > 0) - (difference < 0);
}

static double median_seconds(Pool *pool, size_t tasks, PoolTask task, Work *work)
{
    double seconds[PASSES];

    for (size_t pass = 0; pass < PASSES; pass++) {
        double start = system_seconds();
        pool_run(pool, tasks, task, work);
        seconds[pass] = system_seconds() - start;
    }
    qsort(seconds, PASSES, sizeof *seconds, compare_times);
    return seconds[PASSES / 2];
}

static double read_rate(Pool *pool, DeviceMemory memory)
{
    static const size_t stream_counts[] = {1, 3, 6, 12};
    double best = 0;

    for (size_t index = 0; index < 2 * COUNT_OF(stream_counts); index++) {
        Work work = {memory.data, stream_counts[index / 2], index % 2 == 1};
        double seconds = median_seconds(pool, memory.size / TASK_SIZE, read_task, &work);
        double rate = (double)memory.size / seconds;

        best = rate > best ? rate : best;
    }
    return best;
}

static double operation_rate(const Backend *backend, Pool *pool, size_t threads)
{
    PoolTask task = multiply_4;
    size_t lanes = 4;
    size_t tasks = threads * TASKS_PER_THREAD;

#if defined(__x86_64__)
    if (strcmp(backend->name, "cpu:avx512") == 0) {
        task = multiply_16;
        lanes = 16;
    } else if (strcmp(backend->name, "cpu:avx2") == 0) {
        task = multiply_8;
        lanes = 8;
    }
#else
    (void)backend;
#endif
    return (double)(tasks * CHAIN_LENGTH * CHAINS * lanes * 2) /
           median_seconds(pool, tasks, task, &(Work){0});
}

static Status answer(Backend *backend, Pool *pool, size_t size, size_t threads)
{
    DeviceMemory memory;

    TRY(backend->allocate(backend, round_up(size, TASK_SIZE), &memory));
    memset(memory.data, 1, memory.size);

    for (int letter = getchar(); letter != EOF; letter = getchar()) {
        if (letter == '\n') {
            printf("%.0f %.0f\n", read_rate(pool, memory), operation_rate(backend, pool, threads));
            fflush(stdout);
        }
    }
    backend->release(backend, &memory);
    return success();
}

int main(int count, char **arguments)
{
    size_t size = count == 4 ? strtoull(arguments[1], NULL, 10) : 0;
    size_t threads = count == 4 ? strtoull(arguments[2], NULL, 10) : 0;
    Backend *backend = NULL;
    Pool *pool = NULL;

    Status status = size > 0 && threads > 0
                        ? backend_create(arguments[3], 1, &backend)
                        : failure(STATUS_INVALID_ARGUMENT, "usage: machine BYTES THREADS DEVICE");
    if (!failed(status)) {
        status = pool_create(threads, &pool);
        status = failed(status) ? status : answer(backend, pool, size, threads);
        pool_destroy(pool);
        backend->destroy(backend);
    }

    fputs(status.message, stderr);
    return failed(status) ? EXIT_FAILURE : EXIT_SUCCESS;
}
