#include "worker/constraints/regular/values.h"

#include <stdlib.h>

void sort_charged(Workspace *workspace, void *items, size_t count, size_t size,
                  int (*compare)(const void *, const void *))
{
    if (count > 1) {
        workspace_spend(workspace, count * (size_t)(64 - __builtin_clzll(count)) / 2);
        qsort(items, count, size, compare);
    }
}

static int compare_values(const void *first, const void *second)
{
    return values_compare((Values){first, 1}, (Values){second, 1});
}

static int compare_pairs(const void *first, const void *second)
{
    return values_compare((Values){first, 2}, (Values){second, 2});
}

void sort_values(Workspace *workspace, ValueList *list)
{
    sort_charged(workspace, list->items, list->count, sizeof(uint32_t), compare_values);
}

void sort_pairs(Workspace *workspace, ValueList *list)
{
    sort_charged(workspace, list->items, list->count / 2, 2 * sizeof(uint32_t), compare_pairs);
}

void push_pair(Workspace *workspace, ValueList *list, uint32_t first, uint32_t second)
{
    LIST_PUSH(workspace, *list, first);
    LIST_PUSH(workspace, *list, second);
}
