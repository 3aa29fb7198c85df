/* A description of the worker: the answer to GetInfo, and the content of a heartbeat. */
#pragma once

#include "worker/rpc/methods/adapter_methods.h"
#include "worker/serving/serving.h"

/* The loaded adapters at one moment, as messages. Zeroed, it has not been taken. */
typedef struct {
    AdapterList list;
    WireAdapter *adapters;
    Wire__Adapter **messages; /* Of the adapters. The holder may change their order. */
    size_t count;
} Inventory;

void inventory_free(Inventory *inventory);

static inline bool inventory_is_taken(const Inventory *inventory)
{
    return inventory->messages != NULL;
}

/* The message points into this struct, so fill it in where it will stay. */
typedef struct {
    Wire__WorkerInfo message; /* Without adapters. */
    DigestHex digest;
    char numerics[64];
} Info;

/*
 * The engine is held up only while its figures are copied. `inventory` starts zeroed, and stays so
 * if `known` still holds. Free it whether or not this succeeds.
 */
Status info_describe(const Serving *serving, const Inventory *known, Info *info,
                     Inventory *inventory);
