/* Widening f16, and arithmetic on the two 16-bit halves of a word. */
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "tests/emulation/machine.h"
#include "tests/emulation/numbers.h"

namespace emulation
{
namespace
{

/* Our kernels' results are exact in float32, so rounding them to 16 bits is the only rounding. */
template <DType TYPE> uint32_t multiply_add(uint32_t first, uint32_t second, uint32_t third)
{
    uint32_t pair = 0;

    for (size_t side = 0; side < 2; side++) {
        float sum = element<TYPE>(&first, side) * element<TYPE>(&second, side) +
                    element<TYPE>(&third, side);
        uint32_t bits = TYPE == DTYPE_BF16 ? __bfloat16_as_ushort(__float2bfloat16_rn(sum))
                                           : __half_as_ushort(__float2half_rn(sum));

        pair |= bits << 16 * side;
    }
    return pair;
}

const float *widen_all_halves()
{
    static float values[UINT16_MAX + 1];

    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        values[bits] = __half2float(__ushort_as_half((unsigned short)bits));
    }
    return values;
}

} // namespace

const float *const widened_halves = widen_all_halves();

uint32_t multiply_add_pairs(DType dtype, uint32_t first, uint32_t second, uint32_t third)
{
    return dtype == DTYPE_BF16 ? multiply_add<DTYPE_BF16>(first, second, third)
                               : multiply_add<DTYPE_F16>(first, second, third);
}

} // namespace emulation
