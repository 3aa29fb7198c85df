/* An engine with a back end of its own, made from data in memory. */
#pragma once

#include "worker/engine/adapters/swap_in.h"

Status rig_open(const char *device, size_t threads, const ModelData *model,
                const EngineOptions *options, Engine **engine);

/* Accepts NULL. */
void rig_close(Engine *engine);

/*
 * Sets the budgets of --adapter-memory and --adapter-host-memory, in bytes. Call it at most once,
 * before any load. Otherwise there is no budget and no arena, as in the C library.
 */
Status rig_set_adapter_memory(Engine *engine, size_t device_bytes, size_t host_bytes);

/* Loads and pins an adapter. Rows name it by its digest's handle. */
Status rig_load_adapter(Engine *engine, const AdapterData *adapter);

/* Loads an adapter without pinning it. A row may use it only while it is resident. */
Status rig_load_evictable(Engine *engine, const AdapterData *adapter);

Status rig_unload_adapter(Engine *engine, const AdapterData *adapter);

bool rig_is_resident(const Engine *engine, const AdapterData *adapter);

/*
 * Evicts an adapter. It fails unless the adapter is resident, and neither pinned nor held by a
 * sequence.
 */
Status rig_evict(Engine *engine, const AdapterData *adapter);

/*
 * An evicted adapter's swap-in, in the steps that a worker takes. The first and the last are for
 * the thread that runs the passes. The copy, which is all of the work, may run on another
 * meanwhile:
 *
 *   rig_begin_swap_in   makes room, and finds the image; without one it packs `adapter` again
 *   rig_copy_swap_in    copies it to the device, and waits; it suits pthread_create
 *   rig_end_swap_in     makes it resident, and reports any failure
 */
typedef struct {
    Engine *engine;
    AdapterRead read; /* `read.seconds` is the time that the copy took. */
} RigSwapIn;

Status rig_begin_swap_in(Engine *engine, const AdapterData *adapter, RigSwapIn *swap_in);
void *rig_copy_swap_in(void *swap_in);
Status rig_end_swap_in(RigSwapIn *swap_in);

/* Runs all three steps on the calling thread. */
Status rig_swap_in(Engine *engine, const AdapterData *adapter);
