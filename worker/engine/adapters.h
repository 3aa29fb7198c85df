/* An engine's adapters: their names, their memory, and who uses them. */
#pragma once

#include "common/buffer.h"
#include "scheduler/adapters.h"
#include "worker/engine/engine.h"

/* The outcome of reading an adapter's files onto the device. */
typedef struct {
    Status status;
    double seconds;
    AdapterContent content;
} AdapterRead;

typedef struct {
    AdapterContent content; /* Without the weights. */
    bool is_resident;
} AdapterFacts;

AdapterFacts adapter_facts(const AdapterVersion *version);

/* See adapter_registry_bind. A read that has failed is counted, and its failure returned. */
Status engine_bind_adapter(Engine *engine, const Binding *binding, AdapterRead *read,
                           AdapterFacts *facts);
Status engine_unbind_adapter(Engine *engine, const char *name);

typedef struct {
    const char *name;
    AdapterFacts facts;
    bool is_awaited; /* It is being read again, or a prompt for it waits. */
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

/* Adapters are evicted to stay within `bytes`. Zero picks a share of the free memory. */
Status engine_set_adapter_budget(Engine *engine, size_t bytes);

/*
 * `start_reading` is called on the engine's thread for an evicted version that is needed again. It
 * must not wait. It retains the version, which engine_finish_reload then releases.
 */
void engine_set_reloader(Engine *engine,
                         void (*start_reading)(void *context, AdapterVersion *version),
                         void *context);
void engine_finish_reload(Engine *engine, AdapterVersion *version, AdapterRead *read);
