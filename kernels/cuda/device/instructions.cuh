/*
 * The PTX instructions that CUDA C++ has no functions for. The emulation has its own of each.
 *
 * On sm_90 and later, kernels overlap: this is programmatic dependent launch, or PDL. A kernel
 * starts once every block of the one before it has called admit_next_kernel or has ended. Its
 * "wait" is its call of await_earlier_kernels. The rules are:
 *
 * - Before its wait, a thread touches nothing that an unfinished kernel writes, and writes nothing
 *   that one reads. So it loads only constants: weights, adapters, the plan, and the keys and
 *   values of earlier passes.
 * - At least one block of every kernel waits. The end of a kernel then implies the end of all
 *   before it.
 * - No load goes through the read-only cache, because the compiler may move such a load above the
 *   wait. So we use neither __ldg nor `const __restrict__`.
 */
#pragma once

#include "common/dtype.h"

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

constexpr uint32_t DYNAMIC_SHARED_ALIGNMENT = 128;

#ifdef __CUDACC__

DEVICE void admit_next_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/* Waits until the kernel before this one has ended, and its writes are visible. */
DEVICE void await_earlier_kernels()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* Loads from L2. A thread that has not waited could find a stale copy in its processor's L1. */
DEVICE uint4 load_fresh(const uint4 *address)
{
    uint4 words;
    asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "l"(address)
                 : "memory");
    return words;
}

/* This is a hint, and does nothing before sm_90. `address` and `size` must be multiples of 16. */
DEVICE void prefetch_to_l2(const void *address, uint32_t size)
{
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(size));
#endif
}

/* The shared memory whose size the launch gave. */
DEVICE char *dynamic_shared()
{
    extern __shared__ __align__(DYNAMIC_SHARED_ALIGNMENT) char memory[];
    return memory;
}

DEVICE uint32_t shared_address(const void *pointer)
{
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/*
 * Starts a copy of 16 bytes into shared memory. Unless `exists`, it reads nothing and writes zeros.
 */
DEVICE void copy_async(void *target, const void *source, bool exists)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(target)),
                 "l"(source), "r"(exists ? 16 : 0)
                 : "memory");
}

/*
 * Closes a group of the copies that this thread has started since its last call. It may be empty.
 */
DEVICE void commit_copies()
{
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits for all but this thread's newest `PENDING` groups. Other threads then need a barrier. */
template <int PENDING> DEVICE void await_copies()
{
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

/*
 * Loads four 8 x 8 matrices of 16-bit values from shared memory. Lane 8m + r gives the address of
 * row r of matrix m. Lane 4g + t gets elements (g, 2t) and (g, 2t + 1) of each, in words[m].
 */
DEVICE void load_tiles(uint32_t (&words)[4], const void *row)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(row))
                 : "memory");
}

/* Works like load_tiles, but the lane gets elements (2t, g) and (2t + 1, g). */
DEVICE void load_tiles_transposed(uint32_t (&words)[4], const void *row)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(row))
                 : "memory");
}

/* Returns (bits & mask) ^ flips in one instruction. Given two constants, the compiler takes two. */
DEVICE uint32_t mask_and_flip(uint32_t bits, uint32_t mask, uint32_t flips)
{
    uint32_t result;
    asm("lop3.b32 %0, %1, %2, %3, 0x6A;" : "=r"(result) : "r"(bits), "r"(mask), "r"(flips));
    return result;
}

/* Returns first * second + third for both 16-bit halves of the words, with one rounding each. */
template <DType TYPE>
DEVICE uint32_t multiply_add_pairs(uint32_t first, uint32_t second, uint32_t third)
{
    uint32_t pair;

    if constexpr (TYPE == DTYPE_BF16) {
        asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(first), "r"(second), "r"(third));
    } else {
        asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(first), "r"(second), "r"(third));
    }
    return pair;
}

/* Returns 2 to the power of `exponent`, to about 22 bits, in one instruction. */
DEVICE float fast_exp2(float exponent)
{
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

#endif
