/* The shape of a model's gated delta nets, which the loader reads and the kernels follow. */
#pragma once

#include <stddef.h>

/* The loader enforces these limits, and the kernels rely on them. */
enum {
    DELTA_SIZE_STEP = 16, /* The sizes of keys and values are multiples of this. */
    MAX_DELTA_SIZE = 128,
    MAX_DELTA_HEADS = 128,
    MAX_CONV_WIDTH = 4,
};

typedef struct {
    size_t layer_count; /* It is 0 for a model without recurrent layers. */
    size_t key_heads;   /* Value head h uses query and key head h / (value_heads / key_heads). */
    size_t value_heads;
    size_t key_size;
    size_t value_size;
    size_t conv_width; /* The tokens that the convolution sees, the newest included. */
} DeltaNet;

/* Returns the channels of the convolution: all queries, then all keys, then all values. */
static inline size_t conv_channels(const DeltaNet *net)
{
    return 2 * net->key_heads * net->key_size + net->value_heads * net->value_size;
}
