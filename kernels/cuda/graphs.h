/* The CUDA graphs of decode passes, by what decides a pass's launches. */
#pragma once

#include "kernels/cuda/plan.h"

enum {
    /* The warm-up captures about 50. Each further set of targeted projections can add 33. */
    MOST_GRAPHS = 192
};

typedef struct {
    PassKind kind;
    cudaGraphExec_t executable; /* It is NULL if the capture failed. */
    uint64_t last_use;
} Graph;

typedef struct {
    Graph entries[MOST_GRAPHS];
    size_t count;
    uint64_t uses;
} Graphs;

/* Returns NULL if no capture has been tried for this kind of pass. */
Graph *graphs_find(Graphs *graphs, PassKind kind);

/*
 * Returns an entry for a new kind. If all are taken, it is the one that was used longest ago, and
 * the caller must destroy its executable.
 */
Graph *graphs_claim(Graphs *graphs, PassKind kind);
