/* What an MLP's gate goes through before it multiplies the up projection. */
#pragma once

typedef enum {
    ACTIVATION_SILU,
    ACTIVATION_GELU, /* The approximation with tanh. */
} Activation;

/*
 * Both are x / (1 + e^-z). For SiLU z is x, and for GELU it is x * (GELU_LINEAR + GELU_CUBIC *
 * x^2). These two are 2 * sqrt(2 / pi), and 0.044715 times that.
 */
#define GELU_LINEAR 1.5957691216F
#define GELU_CUBIC 0.0713548163F
