/* Chains of small kernels that overlap: sound ones pass, and each planted fault is caught. */
#include "tests/emulation/tests/harness.h"

namespace
{

constexpr uint32_t BLOCKS = 2;
constexpr uint32_t THREADS = 2 * WARP;

/*
 * A kernel is a string of steps, which each thread takes in turn:
 *
 *   a  admits                    w  waits                     |  a barrier
 *   A  the last thread admits    W  the last thread waits     1  the first block waits
 *   r  reads the data            f  reads it by load_fresh    c  reads it by copy_async
 *   s  stores to the data        n  stores to the byte after it
 *
 * "[r]" and "[s]" are a library's kernels, "copy" and "event" are no kernels, and a kernel that
 * starts with "!" is launched without leave to overlap.
 */
struct Case {
    const char *kernels[4];
    const char *fault; /* Null for a sound chain. */
};

constexpr char READS_WRITTEN[] = "reads what an unfinished kernel writes";
constexpr char WRITES_READ[] = "writes what an unfinished kernel reads";
constexpr char WRITES_WRITTEN[] = "writes what an unfinished kernel writes";
constexpr char READS_STALE[] = "reads an earlier kernel's output through L1";
constexpr char BREAKS_CHAIN[] = "no block of an overlapping kernel waits";

constexpr Case CASES[] = {
    {{"aws", "awr"}},
    {{"aws", "arw"}, READS_WRITTEN},
    {{"aws", "afw"}, READS_WRITTEN},
    {{"aws", "acw"}, READS_WRITTEN},
    {{"ws", "rw"}, READS_WRITTEN},
    {{"awr", "aws"}},
    {{"awr", "arw"}},
    {{"awr", "asw"}, WRITES_READ},
    {{"awr", "arsw"}, WRITES_READ},
    {{"awc", "asw"}, WRITES_READ},
    {{"aws", "aws"}},
    {{"aws", "asw"}, WRITES_WRITTEN},
    {{"awn", "arsw"}},

    /* A wait covers its own thread, and after a barrier its block. */
    {{"aws", "aW|r"}},
    {{"aws", "aWr"}, READS_WRITTEN},
    {{"aws", "a1|r"}, READS_WRITTEN},
    {{"aws", "a1", "awr"}},
    {{"aws", "a", "awr"}, BREAKS_CHAIN},

    /* Two kernels back. The first is a producer, a product, LoRA's shrink and its expand. */
    {{"aws", "war", "af1", "aws"}},
    {{"aws", "war", "ac1", "aws"}},
    {{"aws", "war", "ar1", "aws"}, READS_STALE},
    {{"aws", "awr", "af1", "aws"}, READS_WRITTEN},
    {{"aws", "Awa", "af1"}, READS_WRITTEN},
    {{"aws", "w", "af1"}},
    {{"aws", "1a", "af1"}},
    {{"awr", "wa", "asw"}},
    {{"awr", "aw", "aw", "asw"}, WRITES_READ},

    {{"[s]", "awr"}},
    {{"[s]", "afw"}, READS_WRITTEN},
    {{"[r]", "asw"}, WRITES_READ},
    {{"aws", "[r]", "af1"}, READS_WRITTEN},

    /* What waits for everything. */
    {{"aws", "!r"}},
    {{"aws", "!a", "arw"}},
    {{"!s", "arw"}, READS_WRITTEN},
    {{"aws", "copy", "arw"}},
    {{"aws", "event", "arw"}},
};

/* The data is the first of three vectors. */
struct Script {
    char steps[8];
    uint4 *vectors;
};

DEVICE uint32_t take_step(char step, uint4 *data)
{
    bool is_last_thread = threadIdx.x == THREADS - 1;

    if (step == 'a' || (step == 'A' && is_last_thread)) {
        admit_next_kernel();
    } else if (step == 'w' || (step == 'W' && is_last_thread) ||
               (step == '1' && is_first_block())) {
        await_earlier_kernels();
    } else if (step == '|') {
        __syncthreads();
    } else if (step == 'r') {
        return ((const uint16_t *)data)[7];
    } else if (step == 'f') {
        return load_fresh(data).w;
    } else if (step == 'c') {
        copy_async(dynamic_shared() + threadIdx.x * sizeof *data, data, true);
    } else if (step == 's') {
        data->w = 1;
    } else if (step == 'n') {
        *(char *)(data + 1) = 1;
    }
    return 0;
}

__global__ void follow(ARGUMENTS(Script) script)
{
    for (const char *step = script.steps; *step != '\0'; step++) {
        ((uint32_t *)dynamic_shared())[threadIdx.x] = take_step(*step, script.vectors);
    }
}

void enqueue_library_kernel(Queue queue, const uint4 *data, bool writes)
{
    auto work = [=] {
        emulation::note_library_kernel({{data, writes ? 0 : sizeof *data}},
                                       {{data, writes ? sizeof *data : 0}});
    };
    emulation::enqueue(queue.stream, work, emulation::counts.products);
}

void enqueue_step(Queue queue, const char *steps, uint4 *vectors)
{
    if (steps[0] == '[') {
        enqueue_library_kernel(queue, vectors, steps[1] == 's');
    } else if (strcmp(steps, "copy") == 0) {
        EXPECT_SUCCESS(cudaMemcpyAsync(vectors + 2, vectors + 1, sizeof *vectors,
                                       cudaMemcpyDeviceToDevice, queue.stream));
    } else if (strcmp(steps, "event") == 0) {
        cudaEvent_t event = nullptr;

        EXPECT_SUCCESS(cudaEventCreate(&event));
        EXPECT_SUCCESS(cudaEventRecord(event, queue.stream));
    } else {
        Script script = {{}, vectors};

        snprintf(script.steps, sizeof script.steps, "%s", steps);
        queue.overlaps = steps[0] != '!';
        EXPECT_SUCCESS(launch(follow, BLOCKS, THREADS, &script, queue, THREADS * sizeof(uint4)));
    }
}

void replay_capture(Queue queue)
{
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;

    EXPECT_SUCCESS(cudaStreamEndCapture(queue.stream, &graph));
    EXPECT_SUCCESS(cudaGraphInstantiateWithFlags(&executable, graph, 0));

    /* The second replay starts only when the first has ended. */
    EXPECT_SUCCESS(cudaGraphLaunch(executable, queue.stream));
    EXPECT_SUCCESS(cudaGraphLaunch(executable, queue.stream));
}

void run_chain(const Case &chain, bool in_graph)
{
    Queue queue = open_queue();
    uint4 *vectors = allocate<uint4>(3);

    if (in_graph) {
        EXPECT_SUCCESS(cudaStreamBeginCapture(queue.stream, cudaStreamCaptureModeThreadLocal));
    }
    for (const char *steps : chain.kernels) {
        if (steps != nullptr) {
            enqueue_step(queue, steps, vectors);
        }
    }
    if (in_graph) {
        replay_capture(queue);
    }
    EXPECT_SUCCESS(cudaStreamSynchronize(queue.stream));
}

START_TEST(a_chain_is_caught_if_and_only_if_it_has_a_fault)
{
    const Case &chain = CASES[_i];
    bool has_event = strcmp(chain.kernels[1], "event") == 0;

    for (const char *order : {"forward", "reverse"}) {
        setenv("EMULATION_ORDER", order, 1);

        for (bool in_graph : {false, !has_event}) {
            if (chain.fault == nullptr) {
                run_chain(chain, in_graph);
            } else {
                expect_violation(chain.fault, [&] { run_chain(chain, in_graph); });
            }
        }
    }
}
END_TEST

START_TEST(a_byte_counts_once_for_each_kernel_that_touches_it)
{
    run_chain({{"awsn", "awrr", "awcf", "[s]"}}, false);

    ck_assert_uint_eq(emulation_counts().read_bytes, 2 + 16);
    ck_assert_uint_eq(emulation_counts().written_bytes, 4 + 1 + 16);
}
END_TEST

START_TEST(structs_are_seen_whole_across_chunks)
{
    struct Odd {
        uint32_t words[25];
    };
    constexpr uint32_t COUNT = 16 * THREADS;
    Queue queue = open_queue();
    const Odd *source = allocate<Odd>(COUNT);
    Odd *target = allocate<Odd>(COUNT);

    start(queue, COUNT / THREADS, THREADS, [=] {
        admit_and_await();
        target[blockIdx.x * THREADS + threadIdx.x] = source[blockIdx.x * THREADS + threadIdx.x];
    });
    EXPECT_SUCCESS(cudaStreamSynchronize(queue.stream));

    ck_assert_uint_eq(emulation_counts().read_bytes, COUNT * sizeof(Odd));
    ck_assert_uint_eq(emulation_counts().written_bytes, COUNT * sizeof(Odd));
}
END_TEST

/* One kernel stores 20, and the next adds 1. */
uint32_t store_then_add(bool overlaps)
{
    Queue queue = open_queue();
    uint32_t *value = upload<uint32_t>(queue, {0});

    queue.overlaps = overlaps;
    start(queue, 1, WARP, [=] {
        admit_and_await();
        *value = 20;
    });
    start(queue, 1, WARP, [=] {
        admit_and_await();
        atomicAdd(value, threadIdx.x == 0);
    });
    return download(queue, value, 1)[0];
}

START_TEST(a_card_with_broken_waits_is_silently_wrong_only_when_kernels_overlap)
{
    ck_assert_uint_eq(store_then_add(true), 21);

    setenv("EMULATION_MACHINE", "broken-pdl", 1);
    ck_assert_uint_eq(store_then_add(true), 20);
    ck_assert_uint_eq(store_then_add(false), 21);
}
END_TEST

START_TEST(an_sm80_card_refuses_to_overlap)
{
    setenv("EMULATION_MACHINE", "sm80", 1);

    ck_assert_uint_eq(store_then_add(false), 21);
    expect_violation("before sm_90", [] { store_then_add(true); });
}
END_TEST

} // namespace

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_card_with_broken_waits_is_silently_wrong_only_when_kernels_overlap);
    tcase_add_test(tests, an_sm80_card_refuses_to_overlap);

    if (emulation_sees_accesses()) {
        tcase_add_loop_test(tests, a_chain_is_caught_if_and_only_if_it_has_a_fault, 0,
                            std::size(CASES));
        tcase_add_test(tests, a_byte_counts_once_for_each_kernel_that_touches_it);
        tcase_add_test(tests, structs_are_seen_whole_across_chunks);
    }
}
