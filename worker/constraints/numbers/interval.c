#include "worker/constraints/numbers/interval.h"

enum {
    /* With more digits, as in 1.0000001, long runs of multiples round to integers. */
    MAX_FRACTION_COEFFICIENT = 999,

    /* These costs are in the steps that workspace_spend counts. */
    ROUNDING_COST = 1000,
    SEARCH_COST = 50,
};

const Grid every_number = {.step = FINEST_STEP};

/* Above this cut, doubles have too few fractions left to keep a number apart from the integers. */
static const Cut last_fraction = {{"1", 1, DOUBLE_DIGITS + 1}, false};

static _Noreturn void refuse_long_step(Workspace *workspace, int limit)
{
    workspace_fail(workspace, STATUS_UNIMPLEMENTED,
                   "cannot be enforced for the multiples of a number with over %d digits", limit);
}

static _Noreturn void refuse_exclusions(Workspace *workspace)
{
    workspace_fail(workspace, STATUS_UNIMPLEMENTED,
                   "cannot be enforced where it rules out so many kinds of multiples");
}

static Step common_step(Workspace *workspace, Step first, Step second)
{
    Step step;

    if (!step_common_multiple(first, second, &step)) {
        refuse_long_step(workspace, MAX_STEP_DIGITS);
    }
    return step;
}

static const Grid *keep_grid(Workspace *workspace, Grid grid)
{
    return workspace_copy(workspace, &grid, 1, sizeof grid);
}

const Grid *grid_of_multiples(Workspace *workspace, Decimal step)
{
    Step given;

    if (!step_of(step, &given)) {
        refuse_long_step(workspace, MAX_STEP_DIGITS);
    }
    return keep_grid(workspace, (Grid){.step = common_step(workspace, given, every_number.step)});
}

static bool excludes_multiples(const Grid *grid, Step step)
{
    for (size_t i = 0; i < grid->excluded_count; i++) {
        if (step_divides(grid->excluded[i], step)) {
            return true;
        }
    }
    return false;
}

static void exclude(Workspace *workspace, Grid *grid, Step step)
{
    if (excludes_multiples(grid, step)) {
        return;
    }
    if (grid->excluded_count == MAX_EXCLUDED_STEPS) {
        refuse_exclusions(workspace);
    }
    grid->excluded[grid->excluded_count++] = step;
    grid->excludes_integers = excludes_multiples(grid, (Step){1, 0});
}

/* Returns NULL if the grids share no number. */
static const Grid *intersect_grids(Workspace *workspace, const Grid *first, const Grid *second)
{
    if (first == &every_number || second == &every_number) {
        return first == &every_number ? second : first;
    }
    Grid grid = *first;

    grid.step = common_step(workspace, first->step, second->step);
    for (size_t i = 0; i < second->excluded_count; i++) {
        exclude(workspace, &grid, second->excluded[i]);
    }
    if (excludes_multiples(&grid, grid.step)) {
        return NULL;
    }
    if (grid.excludes_integers && grid.step.coefficient > MAX_FRACTION_COEFFICIENT) {
        refuse_long_step(workspace, 3);
    }
    return keep_grid(workspace, grid);
}

Decimal decimal_keep(Workspace *workspace, Decimal value)
{
    value.digits = workspace_copy_text(workspace, (Text){value.digits, (size_t)value.count}).data;
    return value;
}

static Range overlap(Range first, Range second)
{
    return (Range){cut_precedes(first.from, second.from) ? second.from : first.from,
                   cut_precedes(first.to, second.to) ? first.to : second.to};
}

static bool is_empty(Range range)
{
    return !cut_precedes(range.from, range.to);
}

static Cut keep_rounded(Workspace *workspace, Cut cut)
{
    workspace_spend(workspace, ROUNDING_COST);
    cut.value = decimal_keep(workspace, cut.value);
    return cut;
}

Interval interval_of(Workspace *workspace, Range range, const Grid *grid)
{
    Range limits = {FIRST_CUT, LAST_CUT};
    DigitBuffer buffer;

    if (grid->excludes_integers) {
        limits = (Range){cut_after(limits.from.value), last_fraction};
    }
    /* An exclusive bound also rules out the numbers that round to the same double. */
    Range writable = overlap(range, limits);
    if (writable.from.is_after) {
        writable.from = keep_rounded(workspace, cut_after_double(writable.from.value, &buffer));
    }
    if (!writable.to.is_after) {
        writable.to = keep_rounded(workspace, cut_before_double(writable.to.value, &buffer));
    }
    return (Interval){.exact = range, .writable = writable, .grid = grid};
}

static bool has_number(Workspace *workspace, const Interval *interval)
{
    workspace_spend(workspace, SEARCH_COST * (1 + interval->grid->excluded_count));
    return !is_empty(interval->writable) &&
           intervals_have((Intervals){interval, 1}, &EVERY_VALUE, false, (TakenNumbers){0});
}

Intervals intervals_keep(Workspace *workspace, Interval *items, size_t count)
{
    size_t kept = 0;

    for (size_t i = 0; i < count; i++) {
        if (has_number(workspace, &items[i])) {
            items[kept++] = items[i];
        }
    }
    return (Intervals){workspace_copy(workspace, items, kept, sizeof *items), kept};
}

Intervals intervals_intersect(Workspace *workspace, Intervals first, Intervals second)
{
    Interval *items = workspace_borrow(workspace, first.count + second.count, sizeof *items);
    size_t count = 0;

    for (size_t i = 0, j = 0; i < first.count && j < second.count;) {
        const Interval *left = &first.items[i];
        const Interval *right = &second.items[j];
        Range writable = overlap(left->writable, right->writable);
        const Grid *grid =
            is_empty(writable) ? NULL : intersect_grids(workspace, left->grid, right->grid);

        if (grid != NULL) {
            items[count++] = (Interval){overlap(left->exact, right->exact), writable, grid,
                                        left->is_plain || right->is_plain};
        }
        if (cut_precedes(left->exact.to, right->exact.to)) {
            i++;
        } else {
            j++;
        }
    }
    return intervals_keep(workspace, items, count);
}

/* The numbers off a grid are those off its step (part 0), and those on each excluded step. */
static Grid complement_part(Workspace *workspace, const Grid *grid, size_t part)
{
    Grid result = every_number;

    if (part == 0) {
        exclude(workspace, &result, grid->step);
    } else {
        result.step = grid->excluded[part - 1];
    }
    return result;
}

/* Finds the numbers in the interval's range that are off its grid, which must make one grid. */
static bool complement_grid(Workspace *workspace, const Interval *interval, Interval *result)
{
    bool is_found = false;

    for (size_t part = 0; part <= interval->grid->excluded_count; part++) {
        Grid grid = complement_part(workspace, interval->grid, part);
        if (excludes_multiples(&grid, grid.step)) {
            continue;
        }
        Interval candidate = interval_of(workspace, interval->exact, &grid);
        if (!has_number(workspace, &candidate)) {
            continue;
        }
        if (is_found) {
            refuse_exclusions(workspace);
        }
        *result = candidate;
        result->grid = keep_grid(workspace, grid);
        is_found = true;
    }
    return is_found;
}

Intervals intervals_complement(Workspace *workspace, Intervals intervals)
{
    Interval *items = workspace_borrow(workspace, 2 * intervals.count + 1, sizeof *items);
    size_t count = 0;
    Cut from = FIRST_CUT;

    for (size_t i = 0; i < intervals.count; i++) {
        const Interval *interval = &intervals.items[i];

        items[count++] = interval_of(workspace, (Range){from, interval->exact.from}, &every_number);
        count += complement_grid(workspace, interval, &items[count]);
        from = interval->exact.to;
    }
    items[count++] = interval_of(workspace, (Range){from, LAST_CUT}, &every_number);
    return intervals_keep(workspace, items, count);
}
