#include "worker/constraints/numbers/number_rule.h"

#include <stdlib.h>

#include "worker/constraints/numbers/interval.h"

enum {
    VALUE_COST = 50, /* Reading and sorting one value takes about this many steps. */
};

/* The numbers of one sign. Zero belongs to both signs, since "-0" spells it too. */
typedef struct {
    Intervals all;
    Intervals any_spelling; /* The intervals of `all` that are not limited to plain digits. */
} Side;

struct NumberRule {
    Side sides[2]; /* The index is `is_negative`. */
};

static const Grid every_integer = {.step = {1, 0}};
static const Interval all_numbers = {{FIRST_CUT, LAST_CUT}, {FIRST_CUT, LAST_CUT}, &every_number};
static const Interval all_integers = {
    {FIRST_CUT, LAST_CUT}, {FIRST_CUT, LAST_CUT}, &every_integer, .is_plain = true};

const NumberRule *number_rule_of_any(void)
{
    static const NumberRule rule = {
        {{{&all_numbers, 1}, {&all_numbers, 1}}, {{&all_numbers, 1}, {&all_numbers, 1}}}};

    return &rule;
}

const NumberRule *number_rule_of_integers(void)
{
    static const NumberRule rule = {{{.all = {&all_integers, 1}}, {.all = {&all_integers, 1}}}};

    return &rule;
}

static Side side_of(Workspace *workspace, Intervals all)
{
    size_t count = 0;

    for (size_t i = 0; i < all.count; i++) {
        count += !all.items[i].is_plain;
    }
    if (count == all.count) {
        return (Side){all, all};
    }
    Interval *items = workspace_keep(workspace, count, sizeof *items);
    for (size_t i = 0, next = 0; i < all.count; i++) {
        if (!all.items[i].is_plain) {
            items[next++] = all.items[i];
        }
    }
    return (Side){all, {items, count}};
}

static const NumberRule *rule_of(Workspace *workspace, const Intervals sides[2])
{
    if (sides[0].count == 0 && sides[1].count == 0) {
        return NULL;
    }
    NumberRule rule = {{side_of(workspace, sides[0]), side_of(workspace, sides[1])}};
    return workspace_copy(workspace, &rule, 1, sizeof rule);
}

/* A number in a schema. */
typedef struct {
    Decimal value;
    bool is_negative;
    bool is_plain;
} Literal;

static Literal read_literal(Workspace *workspace, Text text)
{
    Spelling spelling;

    if (!spelling_read(text, &spelling) || !spelling.is_complete) {
        workspace_fail(workspace, STATUS_UNIMPLEMENTED,
                       "cannot be enforced for a number with over %d digits or an exponent over %d",
                       MAX_DIGITS, MAX_EXPONENT);
    }
    Decimal value = decimal_keep(workspace, spelling_value(&spelling));
    if (value.count > 0 && value.point < NORMAL_POINT && decimal_to_double(value) == 0) {
        workspace_fail(workspace, STATUS_UNIMPLEMENTED,
                       "cannot be enforced for a number that is too small for a double");
    }
    return (Literal){value, spelling.is_negative, spelling.is_plain};
}

static Intervals intervals_between(Workspace *workspace, Cut from, Cut to, const Grid *grid)
{
    Interval interval = interval_of(workspace, (Range){from, to}, grid);

    return intervals_keep(workspace, &interval, 1);
}

const NumberRule *number_rule_of_bound(Workspace *workspace, Comparison comparison, Text bound)
{
    Literal literal = read_literal(workspace, bound);
    bool is_exclusive = comparison == MORE_THAN || comparison == LESS_THAN;
    /* Indexes the side that is unbounded. */
    bool endless = comparison == AT_MOST || comparison == LESS_THAN;
    bool is_on_endless = literal.value.count == 0 || literal.is_negative == endless;
    Cut from = is_on_endless ? (Cut){literal.value, is_exclusive} : (Cut)FIRST_CUT;
    Intervals sides[2] = {0};

    sides[endless] = intervals_between(workspace, from, (Cut)LAST_CUT, &every_number);
    if (literal.value.count == 0 || !is_on_endless) {
        Cut to = {literal.value, !is_exclusive};
        sides[!endless] = intervals_between(workspace, (Cut)FIRST_CUT, to, &every_number);
    }
    return rule_of(workspace, sides);
}

const NumberRule *number_rule_of_multiples(Workspace *workspace, Text step)
{
    Decimal value = read_literal(workspace, step).value;

    if (value.count == 0) {
        workspace_fail(workspace, STATUS_INVALID_ARGUMENT, "must be more than 0");
    }
    const Grid *grid = grid_of_multiples(workspace, value);
    Intervals side = intervals_between(workspace, (Cut)FIRST_CUT, (Cut)LAST_CUT, grid);
    return rule_of(workspace, (Intervals[]){side, side});
}

/* Of equal values, one that may have any spelling comes first. */
static int compare_literals(const void *first, const void *second)
{
    const Literal *left = first;
    const Literal *right = second;
    int order = decimal_compare(left->value, right->value);

    return order != 0 ? order : left->is_plain - right->is_plain;
}

static Intervals intervals_of_literals(Workspace *workspace, const Literal *sorted, size_t count,
                                       bool is_negative)
{
    Interval *items = workspace_borrow(workspace, count, sizeof *items);
    size_t used = 0;

    for (size_t i = 0; i < count; i++) {
        Range range = {cut_before(sorted[i].value), cut_after(sorted[i].value)};
        bool has_sign = sorted[i].is_negative == is_negative || sorted[i].value.count == 0;

        if (has_sign && (used == 0 || cut_precedes(items[used - 1].exact.to, range.to))) {
            items[used] = interval_of(workspace, range, &every_number);
            items[used++].is_plain = sorted[i].is_plain;
        }
    }
    return intervals_keep(workspace, items, used);
}

const NumberRule *number_rule_of_values(Workspace *workspace, const Text *values, size_t count)
{
    RegionMark mark = region_mark(&workspace->scratch);
    Literal *literals = workspace_borrow(workspace, count, sizeof *literals);

    for (size_t i = 0; i < count; i++) {
        workspace_spend(workspace, VALUE_COST);
        literals[i] = read_literal(workspace, values[i]);
    }
    qsort(literals, count, sizeof *literals, compare_literals);

    Intervals sides[2] = {intervals_of_literals(workspace, literals, count, false),
                          intervals_of_literals(workspace, literals, count, true)};
    region_rewind(&workspace->scratch, mark);
    return rule_of(workspace, sides);
}

static const NumberRule *combine(Workspace *workspace, const NumberRule *first,
                                 const NumberRule *second, bool subtracts)
{
    RegionMark mark = region_mark(&workspace->scratch);
    Intervals sides[2];

    for (size_t side = 0; side < 2; side++) {
        Intervals other = second->sides[side].all;
        if (subtracts) {
            other = intervals_complement(workspace, other);
        }
        sides[side] = intervals_intersect(workspace, first->sides[side].all, other);
    }
    region_rewind(&workspace->scratch, mark);
    return rule_of(workspace, sides);
}

const NumberRule *number_rule_intersect(Workspace *workspace, const NumberRule *first,
                                        const NumberRule *second)
{
    if (first == NULL || second == number_rule_of_any() || first == second) {
        return first;
    }
    if (second == NULL || first == number_rule_of_any()) {
        return second;
    }
    return combine(workspace, first, second, false);
}

const NumberRule *number_rule_subtract(Workspace *workspace, const NumberRule *first,
                                       const NumberRule *second)
{
    if (first == NULL || second == number_rule_of_any() || first == second) {
        return NULL;
    }
    return second != NULL ? combine(workspace, first, second, true) : first;
}

/* Whether some number of the rule rounds to zero. */
static bool has_zero(const NumberRule *rule)
{
    return intervals_reach_zero(rule->sides[0].all) || intervals_reach_zero(rule->sides[1].all);
}

size_t number_rule_count(const NumberRule *rule, size_t most)
{
    if (rule == NULL || most == 0) {
        return 0;
    }
    size_t count = has_zero(rule);

    count += intervals_count(rule->sides[0].all, most - count);
    return count + intervals_count(rule->sides[1].all, most - count);
}

static bool can_continue(const Side *side, const Spelling *spelling, TakenNumbers taken)
{
    /* No digit may follow "0", so only a fraction leads on from it. */
    bool takes_digits = spelling->is_plain && (spelling->count > 0 || !spelling->is_complete);
    Intervals reachable = takes_digits ? side->all : side->any_spelling;

    if (!spelling->has_exponent && intervals_have_room(reachable, spelling->count, taken.count)) {
        return true;
    }
    if (spelling->is_plain && side->all.count > side->any_spelling.count) {
        Completions plain = completions_of_plain(spelling);
        if (intervals_have(side->all, &plain, spelling->is_negative, taken)) {
            return true;
        }
    }
    Completions any = completions_of(spelling);
    return intervals_have(side->any_spelling, &any, spelling->is_negative, taken);
}

bool number_rule_can_start(const NumberRule *rule, Text start, TakenNumbers taken)
{
    Spelling spelling;

    if (rule == NULL || !spelling_read(start, &spelling)) {
        return false;
    }
    if (can_continue(&rule->sides[spelling.is_negative], &spelling, taken)) {
        return true;
    }
    spelling.is_negative = true;
    return start.size == 0 && can_continue(&rule->sides[true], &spelling, taken);
}

bool number_rule_accepts(const NumberRule *rule, Text number, TakenNumbers taken)
{
    Spelling spelling;

    if (rule == NULL || !spelling_read(number, &spelling) || !spelling.is_complete) {
        return false;
    }
    const Side *side = &rule->sides[spelling.is_negative];
    Completions value = completions_of_value(spelling_value(&spelling));
    return intervals_have(spelling.is_plain ? side->all : side->any_spelling, &value,
                          spelling.is_negative, taken);
}
