#include "kernels/cpu/simd/simd.h"

#define QUOTE(name) #name
#define EXPAND_AND_QUOTE(name) QUOTE(name)

const Routines SIMD(routines) = {
    .name = EXPAND_AND_QUOTE(INSTRUCTION_SET),
    .product = SIMD(product),
    .round_inputs = SIMD(round_inputs),
    .shrink = SIMD(shrink),
    .norm = SIMD(norm),
    .gate = SIMD(gate),
    .clamped_gate = SIMD(clamped_gate),
    .sigmoid_gate = SIMD(sigmoid_gate),
    .scale_logits = SIMD(scale_logits),
    .rotate = SIMD(rotate),
    .store_kv = SIMD(store_kv),
    .attend = SIMD(attend),
    .merge = SIMD(merge),
    .conclude = SIMD(conclude),
    .recur = SIMD(recur),
    .sample = SIMD(sample),
};
