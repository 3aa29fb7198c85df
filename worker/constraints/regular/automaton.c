#include "worker/constraints/regular/automaton.h"

#include <pthread.h>

#include "common/hash.h"
#include "worker/constraints/regular/tables.h"

enum {
    MAX_ASCII_TARGETS = 1 << 16,
    CHARACTER_COUNT = LAST_CODE_POINT + 1 - (AFTER_SURROGATES - FIRST_SURROGATE),
};

static bool find_digest(const Graph *graph, Digest *digest)
{
    const Alphabet *alphabet = &graph->alphabet;
    Hash hash = hash_start();

    hash_size(&hash, alphabet->interval_count);
    hash_size(&hash, graph->state_count);
    hash_bytes(&hash, alphabet->intervals, alphabet->interval_count * sizeof(Interval));
    hash_bytes(&hash, graph->states, graph->state_count * sizeof(State));
    hash_bytes(&hash, graph->edges, graph->edge_count * sizeof(Edge));
    return !failed(hash_finish(&hash, digest));
}

static Automaton any_text = {
    .ascii_targets = (const uint32_t[]){0},
    .ascii_symbol_count = 1,
    .graph = {{(const Interval[]){{0, 0}}, 1, 1}, (State[]){{0, 1, 0}}, (Edge[]){{0, 0, 0}}, 1, 1},
    .characters_before = (const uint32_t[]){0, CHARACTER_COUNT},
};

/* If OpenSSL fails, the digest stays zero. That is still no other automaton's. */
static void find_digest_of_any_text(void)
{
    find_digest(&any_text.graph, &any_text.digest);
}

const Automaton *automaton_of_any_text(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, find_digest_of_any_text);
    return &any_text;
}

static void index_ascii(Workspace *workspace, Automaton *automaton)
{
    const Graph *graph = &automaton->graph;
    size_t width = 0;

    for (uint32_t code_point = 0, interval = 0; code_point < ASCII_COUNT; code_point++) {
        interval += code_point > alphabet_range(&graph->alphabet, interval).last;
        automaton->ascii_symbols[code_point] = (uint8_t)graph->alphabet.intervals[interval].symbol;
        width = larger(width, automaton->ascii_symbols[code_point] + 1U);
    }
    if (graph->state_count * width > MAX_ASCII_TARGETS) {
        return;
    }

    uint32_t *targets = workspace_keep(workspace, graph->state_count * width, sizeof *targets);
    workspace_spend(workspace, graph->state_count * width / 2);
    for (uint32_t state = 0; state < graph->state_count; state++) {
        for (uint32_t symbol = 0; symbol < width; symbol++) {
            targets[state * width + symbol] = graph_follow(graph, state, symbol);
        }
    }
    automaton->ascii_targets = targets;
    automaton->ascii_symbol_count = (uint32_t)width;
}

static const uint32_t *sum_characters(Workspace *workspace, const Alphabet *alphabet)
{
    uint32_t *sums = workspace_keep(workspace, alphabet->symbol_count + 1, sizeof *sums);

    for (uint32_t index = 0; index < alphabet->interval_count; index++) {
        sums[alphabet->intervals[index].symbol + 1] +=
            count_code_points(alphabet_range(alphabet, index));
    }
    for (uint32_t symbol = 0; symbol < alphabet->symbol_count; symbol++) {
        sums[symbol + 1] += sums[symbol];
    }
    return sums;
}

const Automaton *automaton_keep(Workspace *workspace, const Graph *graph)
{
    Automaton *automaton = workspace_keep(workspace, 1, sizeof *automaton);
    Graph *kept = &automaton->graph;

    *kept = *graph;
    kept->alphabet.intervals = workspace_copy(workspace, graph->alphabet.intervals,
                                              graph->alphabet.interval_count, sizeof(Interval));
    kept->states = workspace_copy(workspace, graph->states, graph->state_count, sizeof(State));
    kept->edges = workspace_copy(workspace, graph->edges, graph->edge_count, sizeof(Edge));

    automaton->characters_before = sum_characters(workspace, &kept->alphabet);
    index_ascii(workspace, automaton);
    if (!find_digest(kept, &automaton->digest)) {
        workspace_fail(workspace, STATUS_INTERNAL, "OpenSSL could not compute SHA-256");
    }
    return automaton;
}

uint32_t automaton_step_slowly(const Automaton *automaton, uint32_t state, uint32_t code_point)
{
    const Alphabet *alphabet = &automaton->graph.alphabet;

    if (!is_character(code_point)) {
        return NO_STATE;
    }
    return graph_follow(&automaton->graph, state,
                        code_point < ASCII_COUNT
                            ? automaton->ascii_symbols[code_point]
                            : alphabet->intervals[alphabet_find(alphabet, code_point)].symbol);
}

static bool has_every_character(Range range)
{
    return range.first == 0 && range.last >= LAST_CODE_POINT;
}

Moves moves_start(const Automaton *automaton, uint32_t state, Range range)
{
    const Graph *graph = &automaton->graph;

    return (Moves){.automaton = automaton,
                   .state = state,
                   .range = range,
                   .next = has_every_character(range)
                               ? graph->states[state].first_edge
                               : alphabet_find(&graph->alphabet, range.first)};
}

static bool move_to_next_edge(Moves *moves)
{
    const Graph *graph = &moves->automaton->graph;
    const uint32_t *before = moves->automaton->characters_before;

    if (moves->next == graph->states[moves->state].end_edge) {
        return false;
    }
    Edge edge = graph->edges[moves->next++];
    moves->target = edge.target;
    moves->character_count = before[edge.last + 1] - before[edge.first];
    return true;
}

static bool move_to_next_interval(Moves *moves)
{
    const Graph *graph = &moves->automaton->graph;
    const Alphabet *alphabet = &graph->alphabet;

    while (moves->next < alphabet->interval_count &&
           alphabet->intervals[moves->next].first <= moves->range.last) {
        Range range = alphabet_range(alphabet, moves->next);

        range.first = (uint32_t)larger(range.first, moves->range.first);
        range.last = (uint32_t)smaller(range.last, moves->range.last);
        moves->character_count = count_code_points(range);
        moves->target =
            graph_follow(graph, moves->state, alphabet->intervals[moves->next++].symbol);
        if (moves->target != NO_STATE && moves->character_count > 0) {
            return true;
        }
    }
    return false;
}

bool moves_next(Moves *moves)
{
    return has_every_character(moves->range) ? move_to_next_edge(moves)
                                             : move_to_next_interval(moves);
}

uint32_t automaton_next(const Automaton *automaton, uint32_t state, uint32_t code_point)
{
    return automaton_step(automaton, state, code_point);
}

uint32_t automaton_distance(const Automaton *automaton, uint32_t state)
{
    return automaton->graph.states[state].distance;
}

uint32_t automaton_distance_after(const Automaton *automaton, uint32_t state, Range range)
{
    size_t least = UINT32_MAX;

    for (Moves moves = moves_start(automaton, state, range); least > 0 && moves_next(&moves);) {
        least = smaller(least, automaton_distance(automaton, moves.target));
    }
    return (uint32_t)least;
}

const Digest *automaton_digest(const Automaton *automaton)
{
    return &automaton->digest;
}
