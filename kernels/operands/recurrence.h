/* The operands of a gated delta net, and how its states lie in the pages of the KV pool. */
#pragma once

#include "common/sizes.h"
#include "kernels/operands/attention.h"
#include "kernels/operands/plan.h"

/* Returns the bytes of the longest run that must lie within one page, which is a head's state. */
static inline size_t state_piece_size(const DeltaNet *net)
{
    return net->key_size * net->value_size * sizeof(float);
}

static inline size_t pages_for_floats(const DeltaNet *net, size_t page_size, size_t count)
{
    return divide_up(count * sizeof(float), page_size - page_size % state_piece_size(net));
}

/* A state has, for each layer, every value head's matrix and the convolution's last inputs. */
static inline size_t state_page_count(const DeltaNet *net, size_t page_size)
{
    size_t matrices = net->value_heads * net->key_size * net->value_size;

    return pages_for_floats(
        net, page_size, net->layer_count * (matrices + (net->conv_width - 1) * conv_channels(net)));
}

/* The waiting inputs of a token are, for each layer, its channels and its `b` and `a`. */
static inline size_t input_page_count(const DeltaNet *net, size_t page_size)
{
    return pages_for_floats(net, page_size,
                            net->layer_count * MAX_DECODE_TOKENS *
                                (conv_channels(net) + 2 * net->value_heads));
}

/* Some neighbouring columns of a buffer that has a row for each token. */
typedef struct {
    const float *first; /* device */
    size_t stride;
} Columns;

/*
 * One layer of a gated delta net, for each of the plan's StateRows. Token by token, in float32:
 *
 *   q, k, v = silu(the convolution of `channels` over this token and those before it)
 *   q = q / sqrt(sum(q * q) + 1e-6) / sqrt(key_size), and k likewise without the last factor
 *   S = S * exp(-exp(a_log) * softplus(a + dt_bias))
 *   S = S + k (sigmoid(b) * (v - S^T k))^T
 *   output = RMSNorm(S^T q) * norm * silu(z)
 */
typedef struct {
    const KvPool *pool;
    DeltaNet net;
    size_t layer; /* The layer's index among the recurrent ones. */

    Columns channels;
    Columns z;
    Columns b;
    Columns a;

    const float *conv;    /* device: [conv_width, channels], with the newest token's weights last */
    const float *a_log;   /* device: one for each value head */
    const float *dt_bias; /* device: one for each value head */
    SiteVector norm;
    float epsilon;
    float *output; /* device: the input of the next Linear */
} Recurrence;
