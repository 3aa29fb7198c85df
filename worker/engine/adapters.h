/* An engine's adapters: their names, their memory, and who uses them. */
#pragma once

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

/* The loaded names, in the order of their loading: NULL gives the first, and follows the last. */
const AdapterName *engine_next_adapter(const Engine *engine, const AdapterName *name);

typedef struct {
    bool is_running; /* By a Step sequence, or by a prompt that has pages. */
    bool is_waiting;
} AdapterUse;

AdapterUse engine_adapter_use(const Engine *engine, const AdapterVersion *version);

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
