/*
 * Each thread of a block is a fiber. A warp runs as far ahead of the others as barriers let it, and
 * a lane as far ahead of its warp as shuffles and products do. So if a barrier is missing, one of
 * the two orders reads too early. A lane that polls a barrier of the TMA lets the other warps run.
 *
 * ASan is not told of the switches. It would only describe a fault in a stack more exactly, and
 * telling it takes longer than most threads run.
 */
#include <algorithm>
#include <memory>
#include <utility>

#include "tests/emulation/machine.h"

/* swapcontext also switches the signal mask, which makes it 30 times slower. */
extern "C" void emulation_switch_stacks(void **from, void *to);
asm(R"(
    .pushsection .text
emulation_switch_stacks:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .popsection
)");

namespace emulation
{

uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace
{

/* Not a multiple of the page size, so that the stacks' tops do not share a cache set. */
constexpr size_t STACK_WORDS = 8192 + 40;
constexpr size_t SAVED_REGISTERS = 6;

/* Where a thread has stopped. All zero: at the kernel's end. */
struct Stop {
    int line;
    Collective collective; /* Null at a barrier. */
};

struct Fiber {
    void *top;
    std::unique_ptr<void *[]> stack;
    Stop stop;
};

Fiber fibers[MAX_THREADS];
void *operands_of[MAX_THREADS];

/* These are sets of lanes, with a bit for each place in the order that they run in. */
uint32_t lanes_to_run[MAX_THREADS / WARP_SIZE];
uint32_t lanes_polling;

bool has_progressed;
void *scheduler_top;
const Work *current_kernel;
bool is_reversed;
uint32_t votes_so_far;
uint32_t votes_at_barrier;

uint32_t in_order(uint32_t index, uint32_t count)
{
    return is_reversed ? count - 1 - index : index;
}

/* A lane hands over straight to the next, whose returns the processor then predicts. */
void run_next_lane(void **from, uint32_t warp)
{
    uint32_t &lanes = lanes_to_run[warp];

    if (lanes == 0) {
        emulation_switch_stacks(from, scheduler_top);
        return;
    }
    threadIdx.x = warp * WARP_SIZE + in_order((uint32_t)__builtin_ctz(lanes), WARP_SIZE);
    lanes &= lanes - 1;
    emulation_switch_stacks(from, fibers[threadIdx.x].top);
}

void stop_at(Stop stop)
{
    Fiber &fiber = fibers[threadIdx.x];

    fiber.stop = stop;
    run_next_lane(&fiber.top, threadIdx.x / WARP_SIZE);
}

/* A fiber lasts for good, and runs one thread after another. */
[[noreturn]] void fiber_main()
{
    for (;;) {
        (*current_kernel)();
        stop_at({});
    }
}

void create(Fiber &fiber)
{
    fiber.stack.reset(new void *[STACK_WORDS]);

    /* As if it had been called, which leaves the stack a word short of alignment. */
    void **entry = &fiber.stack[STACK_WORDS - 2];
    entry[0] = (void *)fiber_main;
    entry[1] = nullptr;
    fiber.top = entry - SAVED_REGISTERS;
}

/* Runs a warp until some lanes poll, or all are at a barrier or at the end. */
void run_warp(uint32_t warp)
{
    const Fiber *lanes = &fibers[size_t{warp} * WARP_SIZE];

    for (;;) {
        lanes_polling = 0;
        run_next_lane(&scheduler_top, warp);
        if (lanes_polling != 0) {
            lanes_to_run[warp] = lanes_polling;
            return;
        }

        Stop stop = lanes[0].stop;
        for (uint32_t lane = 1; lane < WARP_SIZE; lane++) {
            const Stop &other = lanes[lane].stop;

            require(other.collective == stop.collective &&
                        (other.line == stop.line || stop.collective == nullptr),
                    "only some lanes of a warp reach an instruction that takes them all");
        }
        if (stop.collective == nullptr) {
            return;
        }
        stop.collective(&operands_of[size_t{warp} * WARP_SIZE]);
        lanes_to_run[warp] = UINT32_MAX;
    }
}

void run_to_barrier()
{
    uint32_t warps = blockDim.x / WARP_SIZE;

    std::fill_n(lanes_to_run, warps, UINT32_MAX);
    for (bool is_polling = true; is_polling;) {
        is_polling = has_progressed = false;

        for (uint32_t turn = 0; turn < warps; turn++) {
            uint32_t warp = in_order(turn, warps);

            if (lanes_to_run[warp] != 0) {
                run_warp(warp);
                is_polling |= lanes_to_run[warp] != 0;
            }
        }
        require(!is_polling || has_progressed, "a thread waits for a phase that never ends");
    }
}

void run_block()
{
    refresh_shared();
    begin_block();
    do {
        run_to_barrier();
        for (uint32_t thread = 1; thread < blockDim.x; thread++) {
            require(fibers[thread].stop.line == fibers[0].stop.line,
                    "only some threads of a block reach a barrier");
        }
        votes_at_barrier = std::exchange(votes_so_far, 0);
        pass_barrier();
    } while (fibers[0].stop.line != 0);
    end_barriers();
    end_block();
}

} // namespace

void run_grid(dim3 grid, dim3 block, const Work &kernel)
{
    uint32_t count = grid.x * grid.y * grid.z;

    is_reversed = setting_is("EMULATION_ORDER", "reverse");
    current_kernel = &kernel;
    gridDim = grid;
    blockDim = block;

    for (uint32_t thread = 0; thread < block.x; thread++) {
        if (fibers[thread].stack == nullptr) {
            create(fibers[thread]);
        }
    }

    for (uint32_t turn = 0; turn < count; turn++) {
        uint32_t index = in_order(turn, count);

        blockIdx = {index % grid.x, index / grid.x % grid.y, index / grid.x / grid.y};
        run_block();
    }
}

uint32_t wait_for_block(int line, bool vote)
{
    votes_so_far += vote;
    stop_at({line, nullptr});
    return votes_at_barrier;
}

void yield_to_other_warps()
{
    lanes_polling |= 1U << in_order(threadIdx.x % WARP_SIZE, WARP_SIZE);
    stop_at({});
}

void note_progress()
{
    has_progressed = true;
}

bool is_on_threads_stack(const void *address)
{
    const Fiber &fiber = fibers[threadIdx.x];

    return (uintptr_t)address - (uintptr_t)fiber.stack.get() < STACK_WORDS * sizeof(void *);
}

void join_warp(Collective collective, void *operands, int line)
{
    operands_of[threadIdx.x] = operands;
    stop_at({line, collective});
}

} // namespace emulation
