#include "worker/constraints/regular/draft.h"

#include "worker/constraints/regular/minimize.h"
#include "worker/constraints/regular/tables.h"

static void add_state(Workspace *workspace, Draft *draft, uint32_t distance)
{
    uint32_t edge_count = (uint32_t)draft->edges.count;

    LIST_PUSH(workspace, draft->states, (State){edge_count, edge_count, distance});
}

void draft_add_state(Workspace *workspace, Draft *draft, bool accepts)
{
    add_state(workspace, draft, accepts ? 0 : NO_DISTANCE);
}

void draft_add_edge(Workspace *workspace, Draft *draft, Edge edge)
{
    State *state = &draft->states.items[draft->states.count - 1];

    if (edge.target == NO_STATE) {
        return;
    }
    if (state->end_edge > state->first_edge) {
        Edge *previous = &draft->edges.items[state->end_edge - 1];

        if (previous->target == edge.target && previous->last + 1 == edge.first) {
            previous->last = edge.last;
            return;
        }
    }
    LIST_PUSH(workspace, draft->edges, edge);
    state->end_edge++;
}

void check_state_count(Workspace *workspace, size_t count)
{
    if (count > MAX_STATES) {
        workspace_fail(workspace, STATUS_UNIMPLEMENTED,
                       "needs an automaton of over the limit of %d states", MAX_STATES);
    }
}

static Graph graph_of(const Draft *draft, Alphabet alphabet)
{
    return (Graph){alphabet, draft->states.items, draft->edges.items, (uint32_t)draft->states.count,
                   (uint32_t)draft->edges.count};
}

/* Makes an empty draft with room for a whole graph, since growing lists would leave garbage. */
static Draft draft_as_large_as(Workspace *workspace, const Graph *graph)
{
    return (Draft){
        {workspace_borrow(workspace, graph->state_count, sizeof(State)), 0, graph->state_count},
        {workspace_borrow(workspace, graph->edge_count, sizeof(Edge)), 0, graph->edge_count},
    };
}

/* Makes one state of each block, and numbers the states in breadth-first order. */
static Graph merge_states(Workspace *workspace, const Graph *graph, const uint32_t *blocks,
                          uint32_t start)
{
    Draft merged = draft_as_large_as(workspace, graph);
    uint32_t *queue = workspace_borrow(workspace, graph->state_count, sizeof *queue);
    /* Ranks start at 1. */
    uint32_t *ranks = workspace_borrow(workspace, graph->state_count, sizeof *ranks);
    uint32_t count = 0;

    workspace_spend(workspace, graph->state_count + graph->edge_count);
    queue[count++] = start;
    ranks[blocks[start]] = count;
    for (uint32_t done = 0; done < count; done++) {
        State state = graph->states[queue[done]];

        add_state(workspace, &merged, state.distance);
        for (uint32_t index = state.first_edge; index < state.end_edge; index++) {
            Edge edge = graph->edges[index];
            uint32_t *rank = &ranks[blocks[edge.target]];

            if (*rank == 0 && graph->states[edge.target].distance != NO_DISTANCE) {
                queue[count++] = edge.target;
                *rank = count;
            }
            edge.target = *rank > 0 ? *rank - 1 : NO_STATE;
            draft_add_edge(workspace, &merged, edge);
        }
    }
    return graph_of(&merged, graph->alphabet);
}

/* Symbols that lead from every state to the same target get the same hash. */
static uint64_t *hash_symbols(Workspace *workspace, const Graph *graph)
{
    uint32_t count = graph->alphabet.symbol_count;
    uint64_t *hashes = workspace_borrow(workspace, count + 1, sizeof *hashes);

    for (uint32_t state = 0; state < graph->state_count; state++) {
        State edges = graph->states[state];

        for (uint32_t index = edges.first_edge; index < edges.end_edge; index++) {
            Edge edge = graph->edges[index];
            uint64_t hash = values_hash(VALUES(state, edge.target));

            hashes[edge.first] += hash;
            hashes[edge.last + 1] -= hash;
        }
    }
    for (uint32_t symbol = 1; symbol < count; symbol++) {
        hashes[symbol] += hashes[symbol - 1];
    }
    return hashes;
}

static bool are_alike(Workspace *workspace, const Graph *graph, uint32_t symbol, uint32_t other)
{
    workspace_spend(workspace, graph->state_count);
    for (uint32_t state = 0; state < graph->state_count; state++) {
        if (graph_follow(graph, state, symbol) != graph_follow(graph, state, other)) {
            return false;
        }
    }
    return true;
}

/* A symbol's leader is the lowest symbol that every state treats in the same way. */
static const uint32_t *find_leaders(Workspace *workspace, const Graph *graph)
{
    uint32_t count = graph->alphabet.symbol_count;
    const uint64_t *hashes = hash_symbols(workspace, graph);
    uint32_t *leaders = workspace_borrow(workspace, count, sizeof *leaders);
    ValueList first_symbols = {0};
    Interner seen = {0};

    for (uint32_t symbol = 0; symbol < count; symbol++) {
        uint64_t hash = hashes[symbol];
        uint32_t number = intern(workspace, &seen, VALUES((uint32_t)hash, (uint32_t)(hash >> 32)));

        leaders[symbol] = symbol;
        if (number >= first_symbols.count) {
            LIST_PUSH(workspace, first_symbols, symbol);
        } else if (are_alike(workspace, graph, symbol, first_symbols.items[number])) {
            leaders[symbol] = first_symbols.items[number];
        }
    }
    return leaders;
}

static Alphabet alphabet_of_leaders(Workspace *workspace, const Alphabet *old,
                                    const uint32_t *leaders)
{
    AlphabetBuilder builder = {0};

    for (uint32_t index = 0; index < old->interval_count; index++) {
        alphabet_add(workspace, &builder, alphabet_range(old, index),
                     VALUES(leaders[old->intervals[index].symbol]));
    }
    return alphabet_built(&builder);
}

/* Keeps only the leaders. They stay in order, so a leader's new symbol counts those before it. */
static Graph merge_symbols(Workspace *workspace, const Graph *graph)
{
    uint32_t count = graph->alphabet.symbol_count;
    const uint32_t *leaders = find_leaders(workspace, graph);
    uint32_t *before = workspace_borrow(workspace, count + 1, sizeof *before);

    for (uint32_t symbol = 0; symbol < count; symbol++) {
        before[symbol + 1] = before[symbol] + (leaders[symbol] == symbol);
    }
    if (before[count] == count) {
        return *graph;
    }

    Draft merged = draft_as_large_as(workspace, graph);
    for (const State *state = graph->states; state < graph->states + graph->state_count; state++) {
        add_state(workspace, &merged, state->distance);
        for (uint32_t index = state->first_edge; index < state->end_edge; index++) {
            Edge edge = graph->edges[index];

            if (before[edge.first] < before[edge.last + 1]) {
                draft_add_edge(workspace, &merged,
                               (Edge){before[edge.first], before[edge.last + 1] - 1, edge.target});
            }
        }
    }
    return graph_of(&merged, alphabet_of_leaders(workspace, &graph->alphabet, leaders));
}

const Automaton *draft_finish(Workspace *workspace, Draft *draft, Alphabet alphabet, uint32_t start)
{
    Graph graph = graph_of(draft, alphabet);
    const uint32_t *blocks = minimize(workspace, &graph);

    if (graph.states[start].distance == NO_DISTANCE) {
        return NULL;
    }
    graph = merge_states(workspace, &graph, blocks, start);
    graph = merge_symbols(workspace, &graph);
    return automaton_keep(workspace, &graph);
}

typedef struct {
    Workspace *workspace;
    const void *(*build)(Workspace *workspace, const void *input);
    const void *input;
    const void *result;
} Building;

static void run_building(void *context)
{
    Building *building = context;

    building->result = building->build(building->workspace, building->input);
}

const void *build_in_scratch(Workspace *workspace,
                             const void *(*build)(Workspace *workspace, const void *input),
                             const void *input)
{
    Building building = {workspace, build, input};
    RegionMark mark = region_mark(&workspace->scratch);
    Status status = workspace_try(workspace, run_building, &building);

    region_rewind(&workspace->scratch, mark);
    if (failed(status)) {
        workspace_abort(workspace, status);
    }
    return building.result;
}
