#include "worker/constraints/regular/interner.h"

#include <string.h>

/* Finds the key's slot, or the empty one where it belongs. Collisions are charged as work. */
static InternerSlot *find_slot(Workspace *workspace, Interner *interner, Values key, uint32_t hash)
{
    for (size_t probes = 0;; probes++) {
        InternerSlot *slot = &interner->slots[(hash + probes) & (interner->slot_count - 1)];

        if (slot->number == 0 ||
            (slot->hash == hash &&
             values_compare(interner->keys.items[slot->number - 1], key) == 0)) {
            workspace_spend(workspace, 2 + probes + key.count / 3);
            return slot;
        }
    }
}

static void grow(Workspace *workspace, Interner *interner)
{
    const InternerSlot *old_slots = interner->slots;
    size_t old_count = interner->slot_count;

    interner->slot_count = larger(32, 2 * old_count);
    interner->slots = workspace_borrow(workspace, interner->slot_count, sizeof *old_slots);
    for (size_t index = 0; index < old_count; index++) {
        InternerSlot slot = old_slots[index];

        if (slot.number != 0) {
            *find_slot(workspace, interner, interner->keys.items[slot.number - 1], slot.hash) =
                slot;
        }
    }
}

uint32_t intern(Workspace *workspace, Interner *interner, Values key)
{
    if (4 * interner->keys.count >= 3 * interner->slot_count) {
        grow(workspace, interner);
    }

    uint32_t hash = (uint32_t)(values_hash(key) >> 32);
    InternerSlot *slot = find_slot(workspace, interner, key, hash);
    if (slot->number == 0) {
        uint32_t *copy = workspace_borrow(workspace, key.count, sizeof *copy);

        if (key.count > 0) {
            memcpy(copy, key.items, key.count * sizeof *copy);
        }
        LIST_PUSH(workspace, interner->keys, (Values){copy, key.count});
        *slot = (InternerSlot){hash, (uint32_t)interner->keys.count};
    }
    return slot->number - 1;
}
