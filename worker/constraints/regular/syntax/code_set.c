#include "worker/constraints/regular/syntax/code_set.h"

#include "worker/constraints/regular/automaton.h"

static uint32_t bound_at(Values set, size_t index)
{
    return index < set.count ? set.items[index] : UINT32_MAX;
}

void code_set_apply(Workspace *workspace, CodeSet *set, SetOperation operation, Values other)
{
    Values own = values_of(&set->bounds);
    ValueList result = set->spare;
    size_t own_passed = 0;
    size_t other_passed = 0;

    workspace_spend(workspace, 1 + (own.count + other.count) / 2);
    result.count = 0;
    for (uint32_t code_point = 0; code_point <= LAST_CODE_POINT;) {
        own_passed += bound_at(own, own_passed) == code_point;
        other_passed += bound_at(other, other_passed) == code_point;

        bool is_member = (unsigned)operation >> (own_passed % 2 + other_passed % 2 * 2) & 1;
        if (is_member != result.count % 2) {
            LIST_PUSH(workspace, result, code_point);
        }
        code_point = (uint32_t)smaller(bound_at(own, own_passed), bound_at(other, other_passed));
    }
    *set = (CodeSet){.bounds = result, .spare = set->bounds};
}
