#include "kernels/cuda/graphs.h"

static bool kinds_equal(PassKind first, PassKind second)
{
    return first.bucket == second.bucket && first.adaptation == second.adaptation &&
           first.untargeted == second.untargeted && first.has_large_tiles == second.has_large_tiles;
}

Graph *graphs_find(Graphs *graphs, PassKind kind)
{
    for (Graph *graph = graphs->entries; graph < graphs->entries + graphs->count; graph++) {
        if (kinds_equal(graph->kind, kind)) {
            graph->last_use = ++graphs->uses;
            return graph;
        }
    }
    return NULL;
}

Graph *graphs_claim(Graphs *graphs, PassKind kind)
{
    Graph *oldest = graphs->entries;

    /* An entry that was never used is the oldest of all. */
    graphs->count = smaller(graphs->count + 1, MOST_GRAPHS);
    for (Graph *graph = oldest; graph < graphs->entries + graphs->count; graph++) {
        oldest = graph->last_use < oldest->last_use ? graph : oldest;
    }
    oldest->kind = kind;
    oldest->last_use = ++graphs->uses;
    return oldest;
}
