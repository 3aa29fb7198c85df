/* RMSNorm, the gate, the cap on logits and RoPE, for one row. */
#include <math.h>
#include <string.h>

#include "kernels/cpu/simd/simd.h"
#include "kernels/cpu/simd/vector.h"

void SIMD(norm)(const Norm *norm, size_t row, const float *weight)
{
    size_t width = norm->width;
    float *residual = norm->residual + row * width;
    float *values = norm->values + row * width;
    Vector added_scale = vector_broadcast(norm->added_scale);
    Vector scalar = vector_broadcast(norm->scalar != NULL ? *norm->scalar : 1);
    Vector squares = vector_broadcast(0);

    for (size_t column = 0; column < width; column += LANES) {
        Vector sum = vector_load_up_to(residual + column, width - column);
        if (norm->added_scale != 0) {
            sum =
                vector_add(sum, vector_multiply(vector_load_up_to(values + column, width - column),
                                                added_scale));
            sum = vector_multiply(sum, scalar);
            vector_store_up_to(residual + column, width - column, sum);
        }
        squares = vector_multiply_add(sum, sum, squares);
    }
    if (weight == NULL) {
        memcpy(values, residual, width * sizeof *values);
        return;
    }

    float mean = vector_sum(squares) / (float)width;
    Vector scale = vector_broadcast(1.0F / sqrtf(mean + norm->epsilon));

    for (size_t column = 0; column < width; column += LANES) {
        Vector unit = vector_multiply(vector_load_up_to(residual + column, width - column), scale);
        Vector gain = vector_load_up_to(weight + column, width - column);
        vector_store_up_to(values + column, width - column, vector_multiply(unit, gain));
    }
}

/* See activation.h. */
INLINE Vector sigmoid_input(Activation activation, Vector x)
{
    if (activation == ACTIVATION_SILU) {
        return x;
    }
    RETURN_EACH(x.at[index] * (GELU_LINEAR + GELU_CUBIC * x.at[index] * x.at[index]));
}

void SIMD(gate)(Activation activation, const float *gates, const float *ups, size_t width,
                float *output)
{
    for (size_t column = 0; column < width; column += LANES) {
        Vector x = vector_load_up_to(gates + column, width - column);
        Vector up = vector_load_up_to(ups + column, width - column);
        Vector gate = times_sigmoid(x, sigmoid_input(activation, x));

        vector_store_up_to(output + column, width - column, vector_multiply(gate, up));
    }
}

void SIMD(sigmoid_gate)(const float *gates, size_t width, float *values)
{
    for (size_t column = 0; column < width; column += LANES) {
        Vector gate = vector_load_up_to(gates + column, width - column);
        Vector value = vector_load_up_to(values + column, width - column);

        vector_store_up_to(values + column, width - column, times_sigmoid(value, gate));
    }
}

/* A NaN stays one. */
INLINE Vector at_most(Vector x, float limit)
{
    RETURN_EACH(register_select((RegisterBits)(x.at[index] > limit), register_broadcast(limit),
                                x.at[index]));
}

void SIMD(clamped_gate)(Clamp clamp, const float *gates, const float *ups, size_t width,
                        float *output)
{
    for (size_t column = 0; column < width; column += LANES) {
        Vector x = at_most(vector_load_up_to(gates + column, width - column), clamp.limit);
        Vector up = at_most(vector_load_up_to(ups + column, width - column), clamp.limit);
        Vector gate = times_sigmoid(x, vector_multiply(x, vector_broadcast(clamp.alpha)));

        up = vector_add(vector_maximum(vector_broadcast(-clamp.limit), up), vector_broadcast(1));
        vector_store_up_to(output + column, width - column, vector_multiply(gate, up));
    }
}

void SIMD(scale_logits)(const ScaleLogits *scale, size_t row)
{
    size_t width = scale->vocab_size;
    float *logits = scale->logits + row * width;

    for (size_t column = 0; column < width; column += LANES) {
        Vector scaled = vector_multiply(vector_load_up_to(logits + column, width - column),
                                        vector_broadcast(scale->scale));

        vector_store_up_to(logits + column, width - column,
                           scale->cap > 0 ? vector_cap(scaled, scale->cap) : scaled);
    }
}

/* Element i pairs with element i + rotary_size / 2. */
void SIMD(rotate)(float *head, const float *rotation, size_t rotary_size)
{
    size_t half = rotary_size / 2;

    for (size_t pair = 0; pair < half; pair += LANES) {
        size_t left = half - pair;
        Vector cosine = vector_load_up_to(rotation + pair, left);
        Vector sine = vector_load_up_to(rotation + half + pair, left);
        Vector low = vector_load_up_to(head + pair, left);
        Vector high = vector_load_up_to(head + half + pair, left);

        vector_store_up_to(
            head + pair, left,
            vector_subtract(vector_multiply(low, cosine), vector_multiply(high, sine)));
        vector_store_up_to(head + half + pair, left,
                           vector_add(vector_multiply(high, cosine), vector_multiply(low, sine)));
    }
}
