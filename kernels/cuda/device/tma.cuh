/*
 * The PTX for the tensor memory accelerator (TMA) of sm_90 and later, and for the barriers that its
 * copies report to. The emulation has its own of each function.
 *
 * A barrier is a word of shared memory that goes through phases. A phase ends once the number of
 * threads that the barrier was made for have arrived, and all the bytes that they announced have
 * landed. A waiting thread names the phase by its parity, and the first one is even.
 */
#pragma once

#include <cuda.h>

#include "kernels/cuda/device/instructions.cuh"

/* These say how long L2 keeps the bytes of a copy. They are results of PTX's createpolicy. */
enum class Eviction : uint64_t {
    NORMAL = 0x1000000000000000,
    FIRST = 0x12F0000000000000,
};

#ifdef __CUDACC__

#if __CUDA_ARCH__ >= 900
#define HAS_TMA true
#define TMA_ASM(...) asm volatile(__VA_ARGS__ : "memory")
#else
#define HAS_TMA false
#define TMA_ASM(...) __trap()
#endif

/* The other functions of this file may be called only if this returns true. */
DEVICE bool has_tma()
{
    return HAS_TMA;
}

/* Other threads may use the barrier after the next __syncthreads. */
DEVICE void init_barrier(uint64_t *barrier, uint32_t arrivals)
{
    TMA_ASM("mbarrier.init.shared::cta.b64 [%0], %1;"
            "fence.mbarrier_init.release.cluster;" ::"r"(shared_address(barrier)),
            "r"(arrivals));
}

DEVICE void arrive(uint64_t *barrier)
{
    TMA_ASM("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)));
}

/* Arrives, and announces `size` bytes that copy_box will bring in this phase. */
DEVICE void arrive_expecting(uint64_t *barrier, uint32_t size)
{
    TMA_ASM("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
            "r"(size));
}

/* Waits until the phase with this parity has ended. A new barrier has just ended an odd one. */
DEVICE void await_phase(uint64_t *barrier, uint32_t parity)
{
    TMA_ASM("{ .reg .pred done;"
            "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
            "@!done bra again; }" ::"r"(shared_address(barrier)),
            "r"(parity));
}

/* Orders this thread's earlier loads from shared memory before the TMA's later writes to it. */
DEVICE void fence_before_tma()
{
    TMA_ASM("fence.proxy.async.shared::cta;" ::);
}

/*
 * Starts to copy the box whose corner is at `column` and `row` of the map's matrix. What lies
 * outside the matrix arrives as zeros.
 */
DEVICE void copy_box(void *target, const CUtensorMap *map, uint32_t column, uint32_t row,
                     uint64_t *barrier, Eviction eviction)
{
    TMA_ASM("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
            ".L2::cache_hint [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(target)),
            "l"(map), "r"(column), "r"(row), "r"(shared_address(barrier)), "l"((uint64_t)eviction));
}

#endif
