/* Finds a layer's states and inputs for the kernels. operands/recurrence.h has the layout. */
#pragma once

#include "kernels/operands/recurrence.h"

/* One recurrent layer in one pass. All pointers are device memory. */
typedef struct {
    char *pool;
    const uint32_t *pages; /* These are the plan's. */
    uint32_t page_size;
    uint32_t page_floats;

    uint32_t key_heads;
    uint32_t value_heads;
    uint32_t key_size;
    uint32_t value_size;
    uint32_t channel_count;
    uint32_t history_length;
    uint32_t input_stride; /* The floats of one waiting token. */

    /* These say where the layer's floats start, in a state or among the waiting inputs. */
    uint32_t first_matrix;
    uint32_t first_history;
    uint32_t first_input;

    Columns channels;
    Columns b;
    Columns a;
} LayerStates;

static inline LayerStates layer_states(const Recurrence *recurrence, const uint32_t *pages)
{
    const DeltaNet *net = &recurrence->net;
    size_t layer = recurrence->layer;
    LayerStates states = {
        .pool = kv_page(recurrence->pool, 0),
        .pages = pages,
        .page_size = (uint32_t)recurrence->pool->page_size,
        .page_floats = (uint32_t)floats_in_page(net, recurrence->pool->page_size),
        .key_heads = (uint32_t)net->key_heads,
        .value_heads = (uint32_t)net->value_heads,
        .key_size = (uint32_t)net->key_size,
        .value_size = (uint32_t)net->value_size,
        .channel_count = (uint32_t)conv_channels(net),
        .history_length = (uint32_t)net->conv_width - 1,
        .input_stride = (uint32_t)(input_floats(net) / MAX_DECODE_TOKENS),
        .first_matrix = (uint32_t)(layer * matrix_floats(net)),
        .first_history =
            (uint32_t)(net->layer_count * matrix_floats(net) + layer * history_floats(net)),
        .first_input = (uint32_t)(layer * input_floats(net)),
        .channels = recurrence->channels,
        .b = recurrence->b,
        .a = recurrence->a,
    };

    return states;
}

/*
 * Returns a float of the pages that are listed from `start` on. What follows it is contiguous up to
 * the next multiple of STRIP_COLUMNS, and in a strip up to its end.
 */
HOST_AND_DEVICE static inline float *paged_float(const LayerStates *layer, uint32_t start,
                                                 uint32_t index)
{
    size_t page = layer->pages[start + index / layer->page_floats];

    return (float *)(layer->pool + page * layer->page_size) + index % layer->page_floats;
}

/* `column` counts through all value heads, and is the strip's first. */
HOST_AND_DEVICE static inline float *state_strip(const LayerStates *layer, uint32_t state,
                                                 uint32_t column)
{
    return paged_float(layer, state, layer->first_matrix + column * layer->key_size);
}

HOST_AND_DEVICE static inline float *state_history(const LayerStates *layer, uint32_t state,
                                                   uint32_t token, uint32_t channel)
{
    return paged_float(layer, state, layer->first_history + token * layer->channel_count + channel);
}

HOST_AND_DEVICE static inline float *waiting_input(const LayerStates *layer, const StateRow *row,
                                                   uint32_t token, uint32_t index)
{
    return paged_float(layer, row->inputs,
                       layer->first_input + token * layer->input_stride + index);
}

/* `index` counts through a token's channels, then its `b`, then its `a`. */
HOST_AND_DEVICE static inline const float *own_input(const LayerStates *layer, const StateRow *row,
                                                     uint32_t token, uint32_t index)
{
    uint32_t first_b = layer->channel_count;
    uint32_t first_a = first_b + layer->value_heads;
    size_t line = row->first_token + token;

    if (index < first_b) {
        return layer->channels.first + line * layer->channels.stride + index;
    }
    return index < first_a ? layer->b.first + line * layer->b.stride + (index - first_b)
                           : layer->a.first + line * layer->a.stride + (index - first_a);
}

HOST_AND_DEVICE static inline const float *step_input(const LayerStates *layer, const StateRow *row,
                                                      uint32_t step, uint32_t index)
{
    return step < row->confirmed ? waiting_input(layer, row, step, index)
                                 : own_input(layer, row, step - row->confirmed, index);
}

/*
 * The convolution runs over the source's history and then the row's steps, and `place` counts
 * through both. So the history after n steps starts at place n. NULL stands for zeros.
 */
HOST_AND_DEVICE static inline const float *conv_input(const LayerStates *layer, const StateRow *row,
                                                      uint32_t place, uint32_t channel)
{
    if (place >= layer->history_length) {
        return step_input(layer, row, place - layer->history_length, channel);
    }
    return row->source != NO_STATE ? state_history(layer, row->source, place, channel) : NULL;
}

typedef enum {
    HEAD_QUERY,
    HEAD_KEY,
    HEAD_VALUE,
    HEAD_PARTS,
} HeadPart;

/* Returns the first channel of the query, the key or the value that a value head uses. */
HOST_AND_DEVICE static inline uint32_t head_channel(const LayerStates *layer, uint32_t head,
                                                    HeadPart part)
{
    uint32_t start = (uint32_t)part * layer->key_heads * layer->key_size;
    uint32_t key_head = head / (layer->value_heads / layer->key_heads);

    return start + (part == HEAD_VALUE ? head * layer->value_size : key_head * layer->key_size);
}

/* This is added to the sum of squares of a query or a key, whatever the model's own epsilon is. */
#define UNIT_EPSILON 1e-6F

/* Above this, softplus(x) is x to a float's precision. */
#define SOFTPLUS_LIMIT 20
