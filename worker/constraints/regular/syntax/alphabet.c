#include "worker/constraints/regular/syntax/alphabet.h"

uint32_t alphabet_find(const Alphabet *alphabet, uint32_t code_point)
{
    uint32_t low = 0;

    for (uint32_t high = alphabet->interval_count; high - low > 1;) {
        uint32_t middle = (low + high) / 2;

        *(alphabet->intervals[middle].first <= code_point ? &low : &high) = middle;
    }
    return low;
}

Range alphabet_range(const Alphabet *alphabet, uint32_t interval)
{
    bool is_last = interval + 1 == alphabet->interval_count;

    return (Range){alphabet->intervals[interval].first,
                   is_last ? LAST_CODE_POINT : alphabet->intervals[interval + 1].first - 1};
}

static size_t characters_before(size_t end)
{
    end = smaller(end, LAST_CODE_POINT + 1);
    return smaller(end, FIRST_SURROGATE) + larger(end, AFTER_SURROGATES) - AFTER_SURROGATES;
}

uint32_t count_code_points(Range range)
{
    size_t end = larger((size_t)range.last + 1, range.first);

    return (uint32_t)(characters_before(end) - characters_before(range.first));
}

void alphabet_add(Workspace *workspace, AlphabetBuilder *builder, Range range, Values label)
{
    if (count_code_points(range) == 0) {
        return;
    }

    Interval interval = {is_character(range.first) ? range.first : AFTER_SURROGATES,
                         intern(workspace, &builder->labels, label)};
    size_t count = builder->intervals.count;

    if (count == 0 || builder->intervals.items[count - 1].symbol != interval.symbol) {
        LIST_PUSH(workspace, builder->intervals, interval);
    }
}

Alphabet alphabet_built(const AlphabetBuilder *builder)
{
    return (Alphabet){builder->intervals.items, (uint32_t)builder->intervals.count,
                      (uint32_t)builder->labels.keys.count};
}

AlphabetBuilder alphabet_of_sets(Workspace *workspace, const Values *sets, size_t count)
{
    size_t label_size = divide_up(count, 32);
    uint32_t *members = workspace_borrow(workspace, label_size, sizeof *members);
    Values label = {members, label_size};
    ValueList changes = {0}; /* Each pair is a code point, and a set that begins or ends there. */
    AlphabetBuilder builder = {0};
    uint32_t first = 0;

    for (uint32_t set = 0; set < count; set++) {
        for (size_t index = 0; index < sets[set].count; index++) {
            push_pair(workspace, &changes, sets[set].items[index], set);
        }
    }
    sort_pairs(workspace, &changes);

    for (size_t index = 0; index < changes.count; index += 2) {
        if (changes.items[index] > first) {
            alphabet_add(workspace, &builder, (Range){first, changes.items[index] - 1}, label);
            first = changes.items[index];
        }
        flip_bit(members, changes.items[index + 1]);
    }
    alphabet_add(workspace, &builder, (Range){first, LAST_CODE_POINT}, label);
    return builder;
}

AlphabetBuilder alphabet_of_both(Workspace *workspace, const Alphabet *first,
                                 const Alphabet *second)
{
    AlphabetBuilder builder = {0};

    for (uint32_t one = 0, other = 0, start = 0; start <= LAST_CODE_POINT;) {
        uint32_t one_last = alphabet_range(first, one).last;
        uint32_t other_last = alphabet_range(second, other).last;
        uint32_t last = (uint32_t)smaller(one_last, other_last);

        alphabet_add(workspace, &builder, (Range){start, last},
                     VALUES(first->intervals[one].symbol, second->intervals[other].symbol));
        one += one_last == last;
        other += other_last == last;
        start = last + 1;
    }
    return builder;
}
