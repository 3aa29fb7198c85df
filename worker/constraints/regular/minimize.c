/*
 * Minimizes by Hopcroft's algorithm. Each block in turn is the splitter, and states stay together
 * only if the same symbols lead them into it. A split gives the smaller part a new number, so a
 * state is part of a splitter about log n times at most.
 */
#include "worker/constraints/regular/minimize.h"

/* The edges, indexed by their targets. */
typedef struct {
    uint32_t *starts;  /* The edges into state s are edges[starts[s]] up to edges[starts[s + 1]]. */
    uint32_t *edges;   /* Each entry is an index into the graph's edges. */
    uint32_t *sources; /* For each of the graph's edges, this is the state that it leaves. */
} Incoming;

/* A block is a stretch of the partition's `states`, with its marked states at the front. */
typedef struct {
    uint32_t start;
    uint32_t end;
    uint32_t marked_count;
} Block;

typedef struct {
    uint32_t *states;
    uint32_t *indices;  /* For each state, this is its index in `states`. */
    uint32_t *block_of; /* For each state, this is its block. */
    Block *blocks;
    uint32_t block_count;
    ValueList touched; /* These blocks have marked states. */
} Partition;

/* A state, and the symbols that lead it into the splitter, as pairs of first and last. */
typedef struct {
    uint32_t state;
    Values symbols;
} Entrance;

typedef struct {
    Workspace *workspace;
    Graph *graph;
    Incoming incoming;
    Partition partition;

    /* These fields describe the current splitter. */
    ValueList edges;
    uint32_t *symbols;
    LIST(Entrance) entrances;
} Minimizer;

static uint32_t *borrow_values(Workspace *workspace, size_t count)
{
    return workspace_borrow(workspace, count, sizeof(uint32_t));
}

static Incoming index_edges(Workspace *workspace, const Graph *graph)
{
    Incoming incoming = {borrow_values(workspace, graph->state_count + 1),
                         borrow_values(workspace, graph->edge_count),
                         borrow_values(workspace, graph->edge_count)};

    for (uint32_t edge = 0; edge < graph->edge_count; edge++) {
        incoming.starts[graph->edges[edge].target]++;
    }
    for (uint32_t state = 0; state < graph->state_count; state++) {
        incoming.starts[state + 1] += incoming.starts[state];
    }
    for (uint32_t state = graph->state_count; state-- > 0;) {
        for (uint32_t edge = graph->states[state].end_edge;
             edge-- > graph->states[state].first_edge;) {
            incoming.edges[--incoming.starts[graph->edges[edge].target]] = edge;
            incoming.sources[edge] = state;
        }
    }
    return incoming;
}

/* Searches backwards from the accepting states. */
static void find_distances(Workspace *workspace, Graph *graph, const Incoming *incoming)
{
    uint32_t *queue = borrow_values(workspace, graph->state_count);
    size_t count = 0;

    workspace_spend(workspace, graph->state_count + graph->edge_count);
    for (uint32_t state = 0; state < graph->state_count; state++) {
        if (graph->states[state].distance == 0) {
            queue[count++] = state;
        }
    }
    for (size_t done = 0; done < count; done++) {
        uint32_t state = queue[done];

        for (uint32_t at = incoming->starts[state]; at < incoming->starts[state + 1]; at++) {
            uint32_t source = incoming->sources[incoming->edges[at]];

            if (graph->states[source].distance == NO_DISTANCE) {
                graph->states[source].distance = graph->states[state].distance + 1;
                queue[count++] = source;
            }
        }
    }
}

/* Puts all states into block 0. */
static Partition start_partition(Workspace *workspace, uint32_t *block_of, uint32_t count)
{
    Partition partition = {borrow_values(workspace, count), borrow_values(workspace, count),
                           block_of, workspace_borrow(workspace, count, sizeof(Block)), 1};

    for (uint32_t state = 0; state < count; state++) {
        partition.states[state] = partition.indices[state] = state;
    }
    partition.blocks[0].end = count;
    return partition;
}

static void mark(Workspace *workspace, Partition *partition, uint32_t state)
{
    Block *block = &partition->blocks[partition->block_of[state]];
    uint32_t front = block->start + block->marked_count;
    uint32_t displaced = partition->states[front];

    if (block->marked_count++ == 0) {
        LIST_PUSH(workspace, partition->touched, partition->block_of[state]);
    }
    partition->states[partition->indices[state]] = displaced;
    partition->indices[displaced] = partition->indices[state];
    partition->states[front] = state;
    partition->indices[state] = front;
}

static void split_block(Partition *partition, Block *block)
{
    Block marked = {block->start, block->start + block->marked_count};
    Block rest = {marked.end, block->end};
    bool are_few_marked = block->marked_count < rest.end - rest.start;
    Block lesser = are_few_marked ? marked : rest;

    *block = are_few_marked ? rest : marked;
    if (lesser.start < lesser.end) {
        for (uint32_t index = lesser.start; index < lesser.end; index++) {
            partition->block_of[partition->states[index]] = partition->block_count;
        }
        partition->blocks[partition->block_count++] = lesser;
    }
}

/* Separates the marked states from the others, and clears the marks. */
static void split_marked(Partition *partition)
{
    for (size_t index = 0; index < partition->touched.count; index++) {
        split_block(partition, &partition->blocks[partition->touched.items[index]]);
    }
    partition->touched.count = 0;
}

/* An edge into a dead state is as good as none, so those are passed over. */
static void gather_edges(Minimizer *minimizer, Block splitter)
{
    const Incoming *incoming = &minimizer->incoming;

    minimizer->edges.count = 0;
    for (uint32_t index = splitter.start; index < splitter.end; index++) {
        uint32_t state = minimizer->partition.states[index];

        if (minimizer->graph->states[state].distance == NO_DISTANCE) {
            continue;
        }
        for (uint32_t at = incoming->starts[state]; at < incoming->starts[state + 1]; at++) {
            LIST_PUSH(minimizer->workspace, minimizer->edges, incoming->edges[at]);
        }
    }
    workspace_spend(minimizer->workspace, splitter.end - splitter.start + minimizer->edges.count);

    /* The edges into a single state are in order already. */
    if (splitter.end - splitter.start > 1) {
        sort_values(minimizer->workspace, &minimizer->edges);
    }
}

static void gather_entrances(Minimizer *minimizer)
{
    uint32_t *end = minimizer->symbols;
    Entrance *entrance = NULL;

    minimizer->entrances.count = 0;
    for (size_t index = 0; index < minimizer->edges.count; index++) {
        uint32_t source = minimizer->incoming.sources[minimizer->edges.items[index]];
        Edge edge = minimizer->graph->edges[minimizer->edges.items[index]];

        if (entrance == NULL || entrance->state != source) {
            LIST_PUSH(minimizer->workspace, minimizer->entrances, (Entrance){source, {end}});
            entrance = &minimizer->entrances.items[minimizer->entrances.count - 1];
        }
        if (entrance->symbols.count == 0 || end[-1] + 1 < edge.first) {
            *end = edge.first;
            end += 2;
            entrance->symbols.count += 2;
        }
        end[-1] = edge.last;
    }
}

static int compare_entrances(const void *first, const void *second)
{
    return values_compare(((const Entrance *)first)->symbols, ((const Entrance *)second)->symbols);
}

static void split_by(Minimizer *minimizer, Block splitter)
{
    gather_edges(minimizer, splitter);
    gather_entrances(minimizer);

    Entrance *entrances = minimizer->entrances.items;
    size_t count = minimizer->entrances.count;

    sort_charged(minimizer->workspace, entrances, count, sizeof *entrances, compare_entrances);
    for (size_t index = 0; index < count; index++) {
        mark(minimizer->workspace, &minimizer->partition, entrances[index].state);
        if (index + 1 == count ||
            compare_entrances(entrances + index, entrances + index + 1) != 0) {
            split_marked(&minimizer->partition);
        }
    }
}

const uint32_t *minimize(Workspace *workspace, Graph *graph)
{
    uint32_t *block_of = borrow_values(workspace, graph->state_count);
    RegionMark scratch_mark = region_mark(&workspace->scratch);
    Minimizer minimizer = {
        .workspace = workspace,
        .graph = graph,
        .incoming = index_edges(workspace, graph),
        .partition = start_partition(workspace, block_of, graph->state_count),
        .symbols = borrow_values(workspace, 2 * (size_t)graph->edge_count),
    };
    Partition *partition = &minimizer.partition;

    find_distances(workspace, graph, &minimizer.incoming);
    for (uint32_t state = 0; state < graph->state_count; state++) {
        if (graph->states[state].distance == 0) {
            mark(workspace, partition, state);
        }
    }
    split_marked(partition);

    for (uint32_t block = 0; block < partition->block_count; block++) {
        split_by(&minimizer, partition->blocks[block]);
    }
    region_rewind(&workspace->scratch, scratch_mark);
    return block_of;
}
