/* The emulated instructions do what the PTX manual says, and show a kernel that misuses them. */
#include "tests/emulation/tests/harness.h"

#include <numeric>

namespace
{

constexpr uint32_t THREADS = 2 * WARP;
constexpr uint32_t POISON = UINT32_MAX;

template <typename Value> std::vector<Value> counting(size_t count)
{
    std::vector<Value> values(count);

    std::iota(values.begin(), values.end(), 0);
    return values;
}

/* What `body` gives in each thread of one block. */
template <typename Body> auto results_of(Body body, uint32_t shared_size = 0)
{
    using Result = decltype(body());
    Queue queue = open_queue();
    Result *results = allocate<Result>(THREADS);

    auto store = [=] {
        admit_and_await();
        results[threadIdx.x] = body();
    };
    start(queue, 1, THREADS, store, shared_size);
    return download(queue, results, THREADS);
}

enum Omission {
    NOTHING,
    COMMIT,
    WAIT,
    BARRIER
};

/* Each thread copies a vector, and reads that of a thread in the other warp. */
size_t wrong_reads(Omission omitted)
{
    const auto *source =
        (const uint4 *)upload(open_queue(), counting<uint32_t>(size_t{4} * THREADS));

    auto exchange = [=] {
        auto *shared = (uint4 *)dynamic_shared();

        copy_async(&shared[threadIdx.x], &source[threadIdx.x], true);
        if (omitted != COMMIT) {
            commit_copies();
        }
        if (omitted != WAIT) {
            await_copies<0>();
        }
        if (omitted != BARRIER) {
            __syncthreads();
        }
        return shared[threadIdx.x ^ WARP].x;
    };
    std::vector<uint32_t> results = results_of(exchange, THREADS * sizeof(uint4));
    size_t wrong = 0;

    for (uint32_t thread = 0; thread < THREADS; thread++) {
        ck_assert(results[thread] == 4 * (thread ^ WARP) || results[thread] == POISON);
        wrong += results[thread] == POISON;
    }
    return wrong;
}

START_TEST(a_copy_without_its_commit_wait_or_barrier_gives_nan)
{
    setenv("EMULATION_ORDER", _i == 0 ? "forward" : "reverse", 1);

    ck_assert_uint_eq(wrong_reads(NOTHING), 0);
    ck_assert_uint_eq(wrong_reads(COMMIT), THREADS);
    ck_assert_uint_eq(wrong_reads(WAIT), THREADS);
    ck_assert_uint_eq(wrong_reads(BARRIER), WARP);
}
END_TEST

START_TEST(a_wait_lands_all_but_the_newest_groups)
{
    const auto *source = (const uint4 *)upload(open_queue(), std::vector<uint32_t>(4, 7));

    uint4 seen = results_of([=] {
        __shared__ uint4 shared[THREADS][3];
        uint4 *own = shared[threadIdx.x];

        own[2] = {};
        copy_async(&own[0], source, true);
        copy_async(&own[1], nullptr, false);
        commit_copies();
        copy_async(&own[2], source, true);
        commit_copies();
        commit_copies();

        await_copies<2>();
        uint4 values = {own[0].w, own[1].w, own[2].w};
        await_copies<1>();
        values.w = own[2].w;
        return values;
    })[0];

    ck_assert_uint_eq(seen.x, 7);
    ck_assert_uint_eq(seen.y, 0);
    ck_assert_uint_eq(seen.z, POISON);
    ck_assert_uint_eq(seen.w, 7);
}
END_TEST

template <typename Body> void expect_caught(const char *words, Body body)
{
    expect_violation(words, [=] { results_of([=] { return body(), 0; }, KIB); });
}

START_TEST(bad_addresses_are_caught)
{
    char *data = allocate<char>(32);

    expect_caught("load is misaligned", [=] { copy_async(dynamic_shared(), data + 8, true); });
    expect_caught("not within device", [=] { copy_async(dynamic_shared(), data + 32, true); });
    expect_caught("not within device", [=] { prefetch_to_l2(data, 48); });
    expect_caught("load is misaligned", [=] { prefetch_to_l2(data, 24); });
    expect_caught("memory is misaligned", [=] { copy_async(dynamic_shared() + 8, data, true); });
    expect_caught("outside the shared", [=] { copy_async(dynamic_shared() + KIB, data, true); });
    expect_caught("not in shared memory", [=] { copy_async(data, data, true); });
    expect_caught("memory is misaligned", [] {
        uint32_t words[4];
        load_tiles(words, dynamic_shared() + 8);
    });
}
END_TEST

START_TEST(shared_memory_has_the_cards_limit)
{
    auto nothing = [] { return 0; };

    setenv("EMULATION_MACHINE", "sm80", 1);
    expect_violation("than the card has", [=] { results_of(nothing, 99 * KIB + 1); });

    unsetenv("EMULATION_MACHINE");
    results_of(nothing, 227 * KIB);
    expect_violation("than the card has", [=] { results_of(nothing, 227 * KIB + 1); });

    /* The emulation would abort if this launch lowered the kernel's limit. */
    results_of(nothing, 60 * KIB);
}
END_TEST

/* Element (row, column) of matrix m is 64 m + 8 row + column. The rows lie in reverse order. */
std::vector<uint4> loaded_tiles(bool transposes)
{
    return results_of([=] {
        __shared__ uint4 rows[THREADS];
        auto *own = (uint16_t *)&rows[THREADS - 1 - threadIdx.x];
        uint32_t words[4];

        for (uint32_t column = 0; column < 8; column++) {
            own[column] = (uint16_t)(8 * this_lane() + column);
        }
        __syncwarp();

        transposes ? load_tiles_transposed(words, own) : load_tiles(words, own);
        return uint4{words[0], words[1], words[2], words[3]};
    });
}

/* In the manual's figure, lanes 0 to 3 get row 0, two elements each, and lanes 28 to 31 row 7. */
START_TEST(tiles_are_loaded_as_in_the_manual)
{
    std::vector<uint4> plain = loaded_tiles(false);
    std::vector<uint4> transposed = loaded_tiles(true);

    for (uint32_t lane = 0; lane < WARP; lane++) {
        for (uint32_t matrix = 0; matrix < 4; matrix++) {
            uint32_t in_row = 64 * matrix + 2 * lane;
            uint32_t in_column = 64 * matrix + 16 * (lane % 4) + lane / 4;

            ck_assert_uint_eq(((uint32_t *)&plain[lane])[matrix], in_row | (in_row + 1) << 16);
            ck_assert_uint_eq(((uint32_t *)&transposed[lane])[matrix], in_column | (in_column + 8)
                                                                                       << 16);
        }
    }
}
END_TEST

START_TEST(lanes_exchange_values_and_votes)
{
    auto wide = results_of([] { return __shfl_sync(ALL_LANES, (uint64_t)threadIdx.x << 40, 3); });
    auto up = results_of([] { return __shfl_up_sync(ALL_LANES, threadIdx.x, 2); });
    auto down = results_of([] { return __shfl_down_sync(ALL_LANES, threadIdx.x, 2); });
    auto votes = results_of([] { return __ballot_sync(ALL_LANES, threadIdx.x % 33 == 1); });
    auto any = results_of([] {
        int first = __syncthreads_or(threadIdx.x == 40);
        return 2 * first + __syncthreads_or(0);
    });

    for (uint32_t thread = 0; thread < THREADS; thread++) {
        uint32_t lane = thread % WARP;

        ck_assert_uint_eq(wide[thread] >> 40, thread - lane + 3);
        ck_assert_uint_eq(up[thread], lane < 2 ? thread : thread - 2);
        ck_assert_uint_eq(down[thread], lane >= 30 ? thread : thread + 2);
        ck_assert_uint_eq(votes[thread], thread < WARP ? 2 : 4);
        ck_assert_int_eq(any[thread], 2);
    }
    expect_caught("only some lanes", [] { this_lane() == 0 ? __syncwarp() : void(); });
}
END_TEST

START_TEST(a_large_allocation_is_nan_each_time)
{
    constexpr size_t COUNT = 5'000'001;
    Queue queue = open_queue();

    for (int round = 0; round < 2; round++) {
        auto *data = allocate<uint32_t>(COUNT);

        for (size_t index : {(size_t)0, COUNT / 2, COUNT - 1}) {
            ck_assert_uint_eq(download(queue, data + index, 1)[0], POISON);
            EXPECT_SUCCESS(cudaMemsetAsync(data + index, 0, sizeof *data, queue.stream));
            ck_assert_uint_eq(download(queue, data + index, 1)[0], 0);
        }
        EXPECT_SUCCESS(cudaFree(data));
    }
}
END_TEST

START_TEST(events_count_20_ms_for_each_kernel)
{
    Queue queue = open_queue();
    cudaEvent_t events[2];
    float milliseconds = 0;

    for (cudaEvent_t &event : events) {
        EXPECT_SUCCESS(cudaEventCreate(&event));
        start(queue, 1, WARP, [] { admit_and_await(); });
        start(queue, 1, WARP, [] { admit_and_await(); });
        EXPECT_SUCCESS(cudaEventRecord(event, queue.stream));
    }

    EXPECT_SUCCESS(cudaEventSynchronize(events[0]));
    expect_violation("before anyone has waited",
                     [&] { cudaEventElapsedTime(&milliseconds, events[0], events[1]); });

    EXPECT_SUCCESS(cudaEventSynchronize(events[1]));
    EXPECT_SUCCESS(cudaEventElapsedTime(&milliseconds, events[0], events[1]));
    ck_assert(milliseconds == 40);
}
END_TEST

} // namespace

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_copy_without_its_commit_wait_or_barrier_gives_nan, 0, 2);
    tcase_add_test(tests, a_wait_lands_all_but_the_newest_groups);
    tcase_add_test(tests, bad_addresses_are_caught);
    tcase_add_test(tests, shared_memory_has_the_cards_limit);
    tcase_add_test(tests, tiles_are_loaded_as_in_the_manual);
    tcase_add_test(tests, lanes_exchange_values_and_votes);
    tcase_add_test(tests, a_large_allocation_is_nan_each_time);
    tcase_add_test(tests, events_count_20_ms_for_each_kernel);
}
