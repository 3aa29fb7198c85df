#include "worker/constraints/schema/table.h"

#include <string.h>

/* Packs a key's bytes four to a value, after its size, which tells padding from NUL bytes. */
static Values pack(Workspace *workspace, ValueList *packed, Text key)
{
    packed->count = 0;
    LIST_PUSH(workspace, *packed, (uint32_t)key.size);
    for (size_t offset = 0; offset < key.size; offset += sizeof(uint32_t)) {
        uint32_t value = 0;

        memcpy(&value, key.data + offset, smaller(sizeof value, key.size - offset));
        LIST_PUSH(workspace, *packed, value);
    }
    return values_of(packed);
}

void **table_slot(Workspace *workspace, Table *table, Text key)
{
    uint32_t number = intern(workspace, &table->keys, pack(workspace, &table->packed, key));

    if (number == table->values.count) {
        LIST_PUSH(workspace, table->values, NULL);
    }
    return &table->values.items[number];
}
