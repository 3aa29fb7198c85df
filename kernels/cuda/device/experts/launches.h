/*
 * The arguments of the kernels of a mixture of experts.
 *
 * Each choice of an expert by a row gets a slot, which is a row of the experts' own inputs and
 * outputs. An expert's slots are neighbours, in the order of their rows. The order of the experts
 * is left to chance, since no result depends on it. All of this is decided on the device, so the
 * grids are sized for the most that a batch can need, and a list ends at its first empty entry.
 */
#pragma once

#include "kernels/cuda/device/linear/launches.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The expert of a row that only pads a batch, which takes none. */
#define NO_EXPERT UINT32_MAX

typedef struct {
    uint32_t expert;
    float weight;
    uint32_t slot;
} Choice;

/* How much of each list of a Routing has been handed out. */
typedef struct {
    uint32_t slots;
    uint32_t groups;
    uint32_t tiles;
} RoutingCounts;

typedef struct {
    Mixture mixture;
    uint32_t row_count;
    const Token *tokens; /* This is NULL unless the batch may have rows that only pad it. */
    RowSites sites;      /* This is NULL if no row has LoRA on the experts. */
    const float *logits;
    const float *expert_scales; /* These three are as in Experts. */
    uint16_t *reported_choices;
    size_t reported_stride;

    Choice *choices; /* [row, mixture.chosen] */
    uint32_t *row_of_slot;
    uint16_t *expert_of_slot;
    RoutingCounts *counts;

    Tile *groups; /* Each has up to STREAMED_ROWS slots, and no adapter. */
    uint32_t group_count;
    Tile *tiles; /* LoRA's tiles, with room for one for each slot. */
    uint32_t tile_rows;
} Routing;

typedef struct {
    Routing routing;
    const float *slots;  /* The experts' outputs. */
    const float *biases; /* The downs' biases, which the slots do not have yet, or NULL. */
    float *output;
    uint32_t width;
} CombineLaunch;

/* Chooses each row's experts, and then writes the slots, the groups and the tiles. */
cudaError_t launch_routing(const Routing *routing, Queue queue);

/* Does what launch_stream_groups does, for inputs in float32 and weights of any type. */
cudaError_t launch_float_groups(const GroupedProduct *grouped, Queue queue);

/* Adds up each row's slots, with their weights. */
cudaError_t launch_combine(const CombineLaunch *combine, Queue queue);

#ifdef __cplusplus
}
#endif
