/* The function that an MLP applies to its gate, before multiplying it with the up projection. */
#pragma once

typedef enum {
    ACTIVATION_SILU,
    ACTIVATION_GELU, /* GELU's approximation with tanh. */
} Activation;

/*
 * Both activations are x / (1 + e^-z). For SiLU z is x, and for GELU it is x * (GELU_LINEAR +
 * GELU_CUBIC * x^2), with 2 * sqrt(2 / pi) and 0.044715 times that.
 */
#define GELU_LINEAR 1.5957691216F
#define GELU_CUBIC 0.0713548163F

/*
 * gpt-oss's clamped SwiGLU, which takes the place of activation(gate) * up if `limit` is positive:
 *
 *   g = min(gate, limit)    u = clamp(up, -limit, limit)    g / (1 + e^(-alpha * g)) * (u + 1)
 */
typedef struct {
    float limit;
    float alpha;
} Clamp;
