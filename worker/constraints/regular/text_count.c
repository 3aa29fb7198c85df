/*
 * Counts a rule's strings, one length after the other. Prefixes that reach the same state are
 * followed together. Every prefix can be finished, so each counts as one string at least, and the
 * search ends as soon as there are enough.
 */
#include "worker/constraints/regular/tables.h"
#include "worker/constraints/regular/text_rule.h"

enum {
    FRONTIER_SIZE = 64,
    MAX_DEPTH = EXACT_COUNT / FRONTIER_SIZE,
};

/* The prefixes of one length, by the states that they reach. */
typedef struct {
    uint32_t length;
    uint32_t count;
    uint32_t states[FRONTIER_SIZE];
    size_t prefix_counts[FRONTIER_SIZE];
} Frontier;

typedef struct {
    const TextRule *rule;
    size_t found; /* Counts the finished strings, and one for each prefix that is followed. */
    size_t most;
    size_t depth;
} Counter;

/* Adds prefixes that reach a state. Returns false if the frontier is full. */
static bool add_prefixes(Frontier *frontier, uint32_t state, size_t prefix_count)
{
    uint32_t index = 0;

    while (index < frontier->count && frontier->states[index] != state) {
        index++;
    }
    if (index == FRONTIER_SIZE) {
        return false;
    }
    if (index == frontier->count) {
        frontier->states[frontier->count] = state;
        frontier->prefix_counts[frontier->count++] = 0;
    }
    frontier->prefix_counts[index] += prefix_count;
    return true;
}

/* NOLINTBEGIN(misc-no-recursion): what a frontier has no room for gets its own, MAX_DEPTH deep. */
static void count_from(Counter *counter, TextPlace place, size_t prefix_count, Range range);

/* Counts some prefixes again for each character that may follow them, and moves them to `next`. */
static void extend(Counter *counter, uint32_t state, size_t prefix_count, Range range,
                   Frontier *next)
{
    const TextRule *rule = counter->rule;

    for (Moves moves = moves_start(rule->automaton, state, range);
         counter->found < counter->most && moves_next(&moves);) {
        TextPlace place = {moves.target, next->length};
        size_t count = 0;

        if (!text_rule_can_finish(rule, place)) {
            continue;
        }
        if (rule->is_endless || !multiply_sizes(prefix_count, moves.character_count, &count) ||
            count >= counter->most - counter->found) {
            counter->found = counter->most;
        } else if (add_prefixes(next, place.state, count) || counter->depth == MAX_DEPTH) {
            counter->found += count;
        } else {
            counter->found += text_rule_accepts(rule, place) ? count : 0;
            count_from(counter, place, count, ALL_CHARACTERS);
        }
    }
}

/* Adds the strings that go on from some prefixes with a character of the range. */
static void count_from(Counter *counter, TextPlace place, size_t prefix_count, Range range)
{
    Frontier frontiers[2];
    Frontier *next = &frontiers[0];

    counter->depth++;
    next->length = place.length + 1;
    next->count = 0;
    extend(counter, place.state, prefix_count, range, next);

    while (next->count > 0 && counter->found < counter->most) {
        const Frontier *now = next;

        next = &frontiers[now == frontiers];
        next->length = now->length + 1;
        next->count = 0;
        for (uint32_t index = 0; index < now->count && counter->found < counter->most; index++) {
            if (!text_rule_accepts(counter->rule, (TextPlace){now->states[index], now->length})) {
                counter->found -= now->prefix_counts[index];
            }
            extend(counter, now->states[index], now->prefix_counts[index], ALL_CHARACTERS, next);
        }
    }
    counter->depth--;
}
/* NOLINTEND(misc-no-recursion) */

size_t text_rule_count(const TextRule *rule, TextPlace place, Range range, size_t most)
{
    Counter counter = {.rule = rule, .most = most};

    count_from(&counter, place, 1, range);
    return counter.found;
}
