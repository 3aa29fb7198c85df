/* An engine's adapters: their names, their memory, and who uses them. */
#pragma once

#include "common/buffer.h"
#include "scheduler/adapter_registry.h"
#include "worker/engine/engine.h"

typedef struct {
    AdapterContent content; /* The pointer to the weights is not set. */
    bool is_resident;
} AdapterFacts;

AdapterFacts adapter_facts(const AdapterVersion *version);

/* Removes a name. Its counterpart, engine_bind_adapter, is in swap_in.h. */
Status engine_unbind_adapter(Engine *engine, const char *name);

typedef struct {
    const char *name;
    AdapterFacts facts;
    bool is_awaited; /* The adapter is being read again, or a prompt that needs it is waiting. */
    size_t step_tokens;
} ListedAdapter;

/* A snapshot of the loaded names, in the order of their loading. A zeroed list is empty. */
typedef struct {
    ListedAdapter *items;
    size_t count;
    size_t changes; /* The value of engine_adapter_changes when the list was made. */
    Buffer names;   /* The items' names point into this buffer. */
} AdapterList;

/*
 * Copies the loaded names, so that an observer, which blocks the engine, can do its slow work
 * afterwards. Free the list whether or not this succeeds.
 */
Status engine_copy_adapters(const Engine *engine, AdapterList *list);
void adapter_list_free(AdapterList *list);

/* Returns a counter that changes whenever a name or its AdapterFacts change. */
size_t engine_adapter_changes(const Engine *engine);

/*
 * Sets the device memory for adapters, which are evicted to stay within it. Zero picks a share of
 * the free memory. A back end that stages adapters allocates the budget now, or as much of it as it
 * can spare. Call this once, before any load.
 */
Status engine_set_adapter_budget(Engine *engine, size_t bytes);

/* Sets the pinned host memory in which staged adapters' images are cached. The default is none. */
void engine_set_adapter_host_budget(Engine *engine, size_t bytes);

/* Calls adapter_store_tidy. Call it after an unload, but not on the engine's thread. */
void engine_tidy_adapters(Engine *engine);
