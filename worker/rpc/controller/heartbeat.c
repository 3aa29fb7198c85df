#include "worker/rpc/controller/heartbeat.h"

#include <stdlib.h>
#include <string.h>

#include "worker/rpc/calls/messages.h"
#include "worker/rpc/methods/wire.h"

/* The names in an inventory's messages end in a NUL. */
static int compare_names(const void *first, const void *second)
{
    return strcmp((const char *)(*(Wire__Adapter *const *)first)->name.data,
                  (const char *)(*(Wire__Adapter *const *)second)->name.data);
}

static void sort_by_name(Inventory *inventory)
{
    qsort(inventory->messages, inventory->count, sizeof(Wire__Adapter *), compare_names);
}

/* Returns the adapter with the same name in a sorted inventory, or NULL. */
static const Wire__Adapter *find_namesake(const Inventory *inventory, Wire__Adapter *adapter)
{
    Wire__Adapter **found = bsearch(&adapter, inventory->messages, inventory->count,
                                    sizeof(Wire__Adapter *), compare_names);

    return found != NULL ? *found : NULL;
}

/* The digest determines the handle, rank and size, and the fingerprint the end tokens. */
static bool are_alike(const Wire__Adapter *first, const Wire__Adapter *second)
{
    return text_equals(text_from_wire(first->digest), text_from_wire(second->digest)) &&
           first->resident == second->resident &&
           text_equals(text_from_wire(first->system_fingerprint),
                       text_from_wire(second->system_fingerprint));
}

static void list_changes(Inventory *before, Inventory *now, Wire__Heartbeat *heartbeat)
{
    Wire__WorkerInfo *info = heartbeat->info;

    sort_by_name(before);
    sort_by_name(now);

    for (size_t index = 0; index < now->count; index++) {
        const Wire__Adapter *old = find_namesake(before, now->messages[index]);
        if (old == NULL || !are_alike(old, now->messages[index])) {
            info->adapters[info->n_adapters++] = now->messages[index];
        }
    }
    for (size_t index = 0; index < before->count; index++) {
        if (find_namesake(now, before->messages[index]) == NULL) {
            heartbeat->removed_adapters[heartbeat->n_removed_adapters++] =
                before->messages[index]->name;
        }
    }
}

static Status encode_changes(Inventory *before, Inventory *now, Wire__Heartbeat *heartbeat,
                             grpc_byte_buffer **encoded)
{
    Status status = out_of_memory("a heartbeat");

    heartbeat->info->adapters = calloc(now->count + 1, sizeof(Wire__Adapter *));
    heartbeat->removed_adapters = calloc(before->count + 1, sizeof(ProtobufCBinaryData));
    if (heartbeat->info->adapters != NULL && heartbeat->removed_adapters != NULL) {
        list_changes(before, now, heartbeat);
        status = message_encode(&heartbeat->base, encoded);
    }

    free(heartbeat->info->adapters);
    free(heartbeat->removed_adapters);
    return status;
}

static Status encode(Heartbeats *heartbeats, const Serving *serving, Inventory *fresh,
                     grpc_byte_buffer **encoded)
{
    Wire__Heartbeat heartbeat = WIRE__HEARTBEAT__INIT;
    Info info;

    TRY(info_describe(serving, &heartbeats->told, &info, fresh));
    heartbeat.info = &info.message;
    heartbeat.changes_only = heartbeats->wants_changes && inventory_is_taken(&heartbeats->told);

    if (!heartbeat.changes_only) {
        const Inventory *current = inventory_is_taken(fresh) ? fresh : &heartbeats->told;
        info.message.n_adapters = current->count;
        info.message.adapters = current->messages;
    } else if (inventory_is_taken(fresh)) {
        return encode_changes(&heartbeats->told, fresh, &heartbeat, encoded);
    }
    return message_encode(&heartbeat.base, encoded);
}

Status heartbeat_encode(Heartbeats *heartbeats, const Serving *serving, grpc_byte_buffer **encoded)
{
    Inventory fresh = {0};
    Status status = encode(heartbeats, serving, &fresh, encoded);

    if (!failed(status) && inventory_is_taken(&fresh)) {
        inventory_free(&heartbeats->told);
        heartbeats->told = fresh;
    } else {
        inventory_free(&fresh);
    }
    return status;
}

void heartbeats_free(Heartbeats *heartbeats)
{
    inventory_free(&heartbeats->told);
}
