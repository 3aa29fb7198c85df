/* The operands of a gated delta net, and how its states lie in the pages of the KV pool. */
#pragma once

#include "common/sizes.h"
#include "kernels/operands/attention.h"
#include "kernels/operands/plan.h"

/*
 * A head's matrix has a row for each element of a key. It is stored in strips of neighbouring
 * columns, and within a strip in the back end's own order. All of it is float32.
 *
 *   a state          [layer, value head, strip], then the histories as [layer, token, channel]
 *   waiting inputs   [layer, token], each with its channels, then its `b`, then its `a`
 *
 * A history is the convolution's last conv_width - 1 inputs. Each page is filled with as many
 * floats as make whole strips. kernels/state_pages.h finds things in this layout.
 */
enum {
    STRIP_COLUMNS = DELTA_SIZE_STEP
};

/* Returns the bytes of the longest run that must lie within one page, which is a strip. */
static inline size_t state_piece_size(const DeltaNet *net)
{
    return net->key_size * STRIP_COLUMNS * sizeof(float);
}

static inline size_t floats_in_page(const DeltaNet *net, size_t page_size)
{
    return (page_size - page_size % state_piece_size(net)) / sizeof(float);
}

/* These three give the floats that one layer takes. */
static inline size_t matrix_floats(const DeltaNet *net)
{
    return net->value_heads * net->key_size * net->value_size;
}

static inline size_t history_floats(const DeltaNet *net)
{
    return (net->conv_width - 1) * conv_channels(net);
}

static inline size_t input_floats(const DeltaNet *net)
{
    return MAX_DECODE_TOKENS * round_up(conv_channels(net) + 2 * net->value_heads, STRIP_COLUMNS);
}

static inline size_t state_page_count(const DeltaNet *net, size_t page_size)
{
    return divide_up(net->layer_count * (matrix_floats(net) + history_floats(net)),
                     floats_in_page(net, page_size));
}

static inline size_t input_page_count(const DeltaNet *net, size_t page_size)
{
    return divide_up(net->layer_count * input_floats(net), floats_in_page(net, page_size));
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
