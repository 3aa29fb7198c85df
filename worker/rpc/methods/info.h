/* A description of the worker: the answer to GetInfo, and the content of a heartbeat. */
#pragma once

#include "worker/rpc/methods/adapter_methods.h"
#include "worker/serving/serving.h"

/* A snapshot of the loaded adapters, as messages. A zeroed Inventory holds no snapshot. */
typedef struct {
    AdapterList list;
    WireAdapter *adapters;
    Wire__Adapter **messages; /* These point into `adapters`. The holder may reorder them. */
    size_t count;
} Inventory;

void inventory_free(Inventory *inventory);

static inline bool inventory_is_taken(const Inventory *inventory)
{
    return inventory->messages != NULL;
}

/*
 * A WorkerInfo message with the storage that it points into. Do not move it once it is filled in.
 */
typedef struct {
    Wire__WorkerInfo message; /* Its list of adapters is left empty. */
    DigestHex digest;
    char numerics[64];
} Info;

/*
 * Describes the worker, and holds up the engine only while its figures are copied. `known` is the
 * caller's last snapshot of the adapters. `inventory` starts zeroed, and gets a new snapshot only
 * if they have changed since. Free it whether or not this succeeds.
 */
Status info_describe(const Serving *serving, const Inventory *known, Info *info,
                     Inventory *inventory);
