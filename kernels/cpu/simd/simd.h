/* The routines of this folder. Each build gives them its own suffix, so that all can be linked. */
#pragma once

#include "kernels/cpu/routines.h"

#define JOIN(name, suffix) name##_##suffix
#define EXPAND_AND_JOIN(name, suffix) JOIN(name, suffix)
#define SIMD(name) EXPAND_AND_JOIN(name, INSTRUCTION_SET)

void SIMD(product)(const Product *product, Prefetcher *prefetcher);
void SIMD(round_inputs)(const float *values, size_t count, RoundedRows row);
void SIMD(shrink)(const Shrink *shrink);
void SIMD(norm)(const Norm *norm, size_t row, const float *weight);
void SIMD(gate)(Activation activation, const float *gates, const float *ups, size_t width,
                float *output);
void SIMD(clamped_gate)(Clamp clamp, const float *gates, const float *ups, size_t width,
                        float *output);
void SIMD(sigmoid_gate)(const float *gates, size_t width, float *values);
void SIMD(scale_logits)(const ScaleLogits *scale, size_t row);
void SIMD(rotate)(float *head, const float *rotation, size_t rotary_size);
void SIMD(store_kv)(const KvHead *head, size_t slot, const float *key, const float *value);
void SIMD(attend)(const Span *span, float *partials);
void SIMD(merge)(Partial *earlier, const Partial *later, size_t head_size, float scale);
void SIMD(conclude)(const Partial *partial, size_t head_size, float *output);
void SIMD(recur)(const HeadRecurrence *head);
Sampled SIMD(sample)(const float *logits, size_t vocab_size, const SamplerSettings *sampler,
                     float *scratch);

_Static_assert(DTYPE_COUNT == 3, "a new type needs a branch in SPECIALISE");

/* Calls function(dtype, ...) with `dtype` as a constant, so that each type gets its own code. */
#define SPECIALISE(function, dtype, ...)       \
    do {                                       \
        if ((dtype) == DTYPE_BF16) {           \
            function(DTYPE_BF16, __VA_ARGS__); \
        } else if ((dtype) == DTYPE_F16) {     \
            function(DTYPE_F16, __VA_ARGS__);  \
        } else {                               \
            function(DTYPE_F32, __VA_ARGS__);  \
        }                                      \
    } while (0)
