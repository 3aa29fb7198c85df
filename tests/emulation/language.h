/* What nvcc gives a .cu file. The build includes it ahead of each. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <typeinfo>

#include "tests/emulation/instructions.h"
#include "tests/emulation/intrinsics.h"
#include "tests/emulation/machine.h"

#undef __forceinline__
#undef __grid_constant__
#undef __launch_bounds__
#undef __shared__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ [[maybe_unused]] static /* Blocks run one after another. */

using std::max;
using std::min;

template <typename Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Arguments),
                               Arguments arguments)
{
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(&arguments); /* Otherwise the padding might pass for a host pointer. */
#endif
    return emulation::launch(
        *config, {(const void *)kernel, typeid(Arguments).name(), [=] { kernel(arguments); }},
        &arguments, sizeof arguments);
}
