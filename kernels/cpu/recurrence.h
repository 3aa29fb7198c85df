/* What the recurrence's tasks hand to the routine in simd/recur.c. */
#pragma once

#include "kernels/cpu/routines.h"
#include "kernels/state_pages.h"

enum {
    /* A strip stays in the L1 cache for this many steps, along with their queries and keys. */
    CHUNK_STEPS = 16
};

/* A thread's memory for one head. All but `strips` is for one chunk of steps. */
typedef struct {
    float strips[MAX_DELTA_SIZE / STRIP_COLUMNS][MAX_DELTA_SIZE * STRIP_COLUMNS];
    float inputs[MAX_CONV_WIDTH - 1 + CHUNK_STEPS][MAX_DELTA_SIZE];
    float parts[HEAD_PARTS][CHUNK_STEPS][MAX_DELTA_SIZE];
    float outputs[CHUNK_STEPS][MAX_DELTA_SIZE];
    float decays[CHUNK_STEPS];
    float rates[CHUNK_STEPS]; /* sigmoid(b) */
} HeadScratch;

enum {
    RECURRENCE_SCRATCH = sizeof(HeadScratch) / sizeof(float)
};

/* One value head of one row. The routine writes its outputs and saves its matrix, and no more. */
struct HeadRecurrence {
    const Recurrence *operands;
    const LayerStates *layer;
    const StateRow *row;
    uint32_t index;
    const float *norm;
    HeadScratch *scratch;
};
