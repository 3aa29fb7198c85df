/* Computes the intersection and the complement of automata. */
#include "worker/constraints/regular/draft.h"
#include "worker/constraints/regular/tables.h"

/* Each state of a product is a pair of states, one from each factor. */
typedef struct {
    const Graph *first;
    const Graph *second;
    AlphabetBuilder alphabet;
    Interner pairs;
    Draft draft;
} Product;

static void add_product_state(Workspace *workspace, Product *product, const uint32_t *pair)
{
    const Values *symbols = product->alphabet.labels.keys.items;
    size_t symbol_count = product->alphabet.labels.keys.count;

    workspace_spend(workspace, symbol_count);
    draft_add_state(workspace, &product->draft,
                    product->first->states[pair[0]].distance == 0 &&
                        product->second->states[pair[1]].distance == 0);
    for (uint32_t symbol = 0; symbol < symbol_count; symbol++) {
        uint32_t one = graph_follow(product->first, pair[0], symbols[symbol].items[0]);
        uint32_t other = graph_follow(product->second, pair[1], symbols[symbol].items[1]);

        if (one != NO_STATE && other != NO_STATE) {
            uint32_t target = intern(workspace, &product->pairs, VALUES(one, other));

            draft_add_edge(workspace, &product->draft, (Edge){symbol, symbol, target});
        }
    }
}

static const void *build_product(Workspace *workspace, const void *input)
{
    const Automaton *const *factors = input;
    const Graph *first = &factors[0]->graph;
    const Graph *second = &factors[1]->graph;
    Product product = {first, second,
                       alphabet_of_both(workspace, &first->alphabet, &second->alphabet)};

    /* A long list of words may be over the limit by itself, so only growth counts. */
    size_t allowance = larger(first->state_count, second->state_count);

    intern(workspace, &product.pairs, VALUES(0, 0));
    for (size_t state = 0; state < product.pairs.keys.count; state++) {
        add_product_state(workspace, &product, product.pairs.keys.items[state].items);
        check_state_count(workspace, larger(product.pairs.keys.count, allowance) - allowance);
    }
    return draft_finish(workspace, &product.draft, alphabet_built(&product.alphabet), 0);
}

static bool are_equal(const Automaton *first, const Automaton *second)
{
    return digests_equal(&first->digest, &second->digest);
}

const Automaton *automaton_intersect(Workspace *workspace, const Automaton *first,
                                     const Automaton *second)
{
    if (first == NULL || second == NULL) {
        return NULL;
    }
    if (are_equal(first, automaton_of_any_text())) {
        return second;
    }
    if (are_equal(second, automaton_of_any_text()) || are_equal(first, second)) {
        return first;
    }
    return build_in_scratch(workspace, build_product, (const Automaton *[]){first, second});
}

/* Leads the symbols from `first` up to `end`, if there are any, to `target`. */
static void fill_gap(Workspace *workspace, Draft *draft, uint32_t first, uint32_t end,
                     uint32_t target)
{
    if (first < end) {
        draft_add_edge(workspace, draft, (Edge){first, end - 1, target});
    }
}

/* Every missing edge leads to one more state, which accepts any text. */
static const void *build_complement(Workspace *workspace, const void *input)
{
    const Graph *graph = &((const Automaton *)input)->graph;
    uint32_t sink = graph->state_count;
    Draft draft = {0};

    for (uint32_t number = 0; number <= sink; number++) {
        State state = number < sink ? graph->states[number] : (State){.distance = 1};
        uint32_t next_symbol = 0;

        draft_add_state(workspace, &draft, state.distance > 0);
        for (uint32_t index = state.first_edge; index < state.end_edge; index++) {
            fill_gap(workspace, &draft, next_symbol, graph->edges[index].first, sink);
            draft_add_edge(workspace, &draft, graph->edges[index]);
            next_symbol = graph->edges[index].last + 1;
        }
        fill_gap(workspace, &draft, next_symbol, graph->alphabet.symbol_count, sink);
    }
    return draft_finish(workspace, &draft, graph->alphabet, 0);
}

const Automaton *automaton_complement(Workspace *workspace, const Automaton *automaton)
{
    return automaton != NULL ? build_in_scratch(workspace, build_complement, automaton)
                             : automaton_of_any_text();
}
