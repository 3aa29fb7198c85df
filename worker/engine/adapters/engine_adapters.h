/* An engine's adapters: their names, their memory, and who uses them. */
#pragma once

#include "common/buffer.h"
#include "scheduler/adapter_registry.h"
#include "worker/engine/engine.h"

typedef struct {
    AdapterContent content; /* Without the weights. */
    bool is_resident;
} AdapterFacts;

AdapterFacts adapter_facts(const AdapterVersion *version);

/* Binding is in swap_in.h. */
Status engine_unbind_adapter(Engine *engine, const char *name);

typedef struct {
    const char *name;
    AdapterFacts facts;
    bool is_awaited; /* It is being read again, or a prompt for it waits. */
    size_t step_tokens;
} ListedAdapter;

/* The loaded names at one moment, in the order of their loading. Zeroed, it is empty. */
typedef struct {
    ListedAdapter *items;
    size_t count;
    size_t changes; /* As engine_adapter_changes was. */
    Buffer names;   /* What the items point into. */
} AdapterList;

/*
 * For an observer, which holds the engine up: it copies, and does the slow work afterwards. Free
 * the list whether or not this succeeds.
 */
Status engine_copy_adapters(const Engine *engine, AdapterList *list);
void adapter_list_free(AdapterList *list);

/* While this stays the same, so do all names and their facts. */
size_t engine_adapter_changes(const Engine *engine);

/*
 * Adapters are evicted to stay within `bytes`. Zero picks a share of the free memory. A device with
 * its own memory allocates it now, or as much as it can spare. Call it once, before any load.
 */
Status engine_set_adapter_budget(Engine *engine, size_t bytes);

/* Such a device keeps adapters' images in up to `bytes` of pinned memory. It starts as zero. */
void engine_set_adapter_host_budget(Engine *engine, size_t bytes);

/* See adapter_store_tidy. Call it after an unload, on another thread than the engine's. */
void engine_tidy_adapters(Engine *engine);
