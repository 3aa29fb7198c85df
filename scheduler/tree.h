/* The C library's balanced trees, without the double pointers. A NULL root is an empty tree. */
#pragma once

#include <search.h>
#include <stddef.h>
#include <stdint.h>

typedef int (*TreeOrder)(const void *first, const void *second);

/* Returns the item that equals `key`, or NULL. */
static inline void *tree_find(void *const *root, const void *key, TreeOrder order)
{
    void **node = tfind(key, root, order);

    return node != NULL ? *node : NULL;
}

static inline int compare_ids(uint64_t first, uint64_t second)
{
    return (first > second) - (first < second);
}
