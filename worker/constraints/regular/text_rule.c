#include "worker/constraints/regular/text_rule.h"

#include "worker/constraints/regular/tables.h"
#include "worker/constraints/regular/unicode.h"

/*
 * Row k has a bit for each state, which says if a text that is k characters short of `least` can be
 * finished from there. Each row follows from the one before, so sooner or later they repeat.
 */
struct LengthTable {
    uint32_t *rows;
    uint32_t row_size;
    uint32_t row_count;
    uint32_t cycle_start; /* After the last row, the rows repeat from this one. */
};

static const uint32_t *table_row(const LengthTable *table, uint32_t shortfall)
{
    if (shortfall >= table->row_count) {
        shortfall = table->cycle_start +
                    (shortfall - table->cycle_start) % (table->row_count - table->cycle_start);
    }
    return table->rows + (size_t)shortfall * table->row_size;
}

static bool is_near_enough(const TextRule *rule, TextPlace place)
{
    return (uint64_t)place.length + rule->automaton->graph.states[place.state].distance <=
           rule->most;
}

bool text_rule_can_finish(const TextRule *rule, TextPlace place)
{
    if (place.length >= rule->settled_length) {
        return is_near_enough(rule, place);
    }
    return has_bit(table_row(rule->table, rule->least - place.length), place.state);
}

static bool leads_into(const Graph *graph, uint32_t state, const uint32_t *row)
{
    for (uint32_t edge = graph->states[state].first_edge; edge < graph->states[state].end_edge;
         edge++) {
        if (has_bit(row, graph->edges[edge].target)) {
            return true;
        }
    }
    return false;
}

/*
 * Fills a zeroed row for texts of this length, from the row for one character more, if there is
 * one. The result is true if the distances alone would have told the same.
 */
static bool fill_row(const TextRule *rule, uint32_t length, const uint32_t *longer, uint32_t *row)
{
    const Graph *graph = &rule->automaton->graph;
    bool is_settled = true;

    for (uint32_t state = 0; state < graph->state_count; state++) {
        if (!is_near_enough(rule, (TextPlace){state, length})) {
            continue;
        }
        if (longer == NULL || leads_into(graph, state, longer)) {
            flip_bit(row, state);
        } else {
            is_settled = false;
        }
    }
    return is_settled;
}

static const LengthTable *keep_table(Workspace *workspace, const Interner *rows,
                                     uint32_t cycle_start)
{
    size_t row_size = rows->keys.items[0].count;
    LengthTable table = {workspace_keep(workspace, rows->keys.count, row_size * sizeof(uint32_t)),
                         (uint32_t)row_size, (uint32_t)rows->keys.count, cycle_start};

    for (size_t index = 0; index < table.row_count; index++) {
        memcpy(table.rows + index * row_size, rows->keys.items[index].items,
               row_size * sizeof(uint32_t));
    }
    return workspace_copy(workspace, &table, 1, sizeof table);
}

/* Works back from `least`, until the rows repeat or the text is empty. */
static void tabulate_lengths(Workspace *workspace, TextRule *rule)
{
    const Graph *graph = &rule->automaton->graph;
    RegionMark mark = region_mark(&workspace->scratch);
    size_t row_size = divide_up(graph->state_count, 32);
    uint32_t *row = workspace_borrow(workspace, row_size, sizeof *row);
    const uint32_t *longer = NULL;
    Interner rows = {0};
    uint32_t number = 0;

    for (uint32_t shortfall = 0; shortfall <= rule->least; shortfall++) {
        uint32_t length = rule->least - shortfall;

        workspace_spend(workspace, 1 + (graph->state_count + graph->edge_count) / 6);
        memset(row, 0, row_size * sizeof *row);
        if (!fill_row(rule, length, longer, row) && rule->settled_length == 0) {
            rule->settled_length = length + 1;
        }
        number = intern(workspace, &rows, (Values){row, row_size});
        if (number < shortfall) {
            break;
        }
        longer = rows.keys.items[number].items;
    }
    if (rule->settled_length > 0) {
        rule->table = keep_table(workspace, &rows, number);
    }
    region_rewind(&workspace->scratch, mark);
}

static bool can_always_go_on(const Graph *graph)
{
    for (uint32_t state = 0; state < graph->state_count; state++) {
        if (graph->states[state].first_edge == graph->states[state].end_edge) {
            return false;
        }
    }
    return true;
}

const TextRule *text_rule_create(Workspace *workspace, const Automaton *automaton, uint32_t least,
                                 uint32_t most)
{
    if (automaton == NULL || least > most) {
        return NULL;
    }
    if (least > MAX_LEAST_LENGTH) {
        workspace_fail(workspace, STATUS_UNIMPLEMENTED,
                       "has a least length over the limit of %d characters", MAX_LEAST_LENGTH);
    }

    TextRule rule = {automaton, least, most,
                     .is_endless = most == UNBOUNDED && can_always_go_on(&automaton->graph)};

    workspace_spend(workspace, 1 + automaton->graph.state_count / 8);
    if (!rule.is_endless && least > automaton_distance(automaton, 0)) {
        tabulate_lengths(workspace, &rule);
    }
    return text_rule_can_finish(&rule, (TextPlace){0})
               ? workspace_copy(workspace, &rule, 1, sizeof rule)
               : NULL;
}

const TextRule *text_rule_intersect(Workspace *workspace, const TextRule *first,
                                    const TextRule *second)
{
    if (first == NULL || second == NULL) {
        return NULL;
    }
    return text_rule_create(workspace,
                            automaton_intersect(workspace, first->automaton, second->automaton),
                            (uint32_t)larger(first->least, second->least),
                            (uint32_t)smaller(first->most, second->most));
}

bool text_rule_read(const TextRule *rule, TextPlace *place, uint32_t code_point)
{
    TextPlace next = {automaton_step(rule->automaton, place->state, code_point), place->length + 1};

    if (next.state == NO_STATE || !text_rule_can_finish(rule, next)) {
        return false;
    }
    *place = next;
    return true;
}

bool text_rule_can_read(const TextRule *rule, TextPlace place, Range range)
{
    for (Moves moves = moves_start(rule->automaton, place.state, range); moves_next(&moves);) {
        if (text_rule_can_finish(rule, (TextPlace){moves.target, place.length + 1})) {
            return true;
        }
    }
    return false;
}

bool text_rule_accepts(const TextRule *rule, TextPlace place)
{
    return rule->automaton->graph.states[place.state].distance == 0 &&
           place.length >= rule->least && place.length <= rule->most;
}

bool text_rule_matches(const TextRule *rule, Text text)
{
    TextPlace place = {0};

    if (rule == NULL) {
        return false;
    }
    while (text.size > 0) {
        if (!text_rule_read(rule, &place, unicode_take(&text))) {
            return false;
        }
    }
    return text_rule_accepts(rule, place);
}
