/*
 * The steps that put an adapter on the device, in a load or in a swap-in after eviction:
 *
 *   Thread                Function
 *   1. any                engine_pack_adapter or engine_recall_adapter
 *   2. the engine's       engine_bind_adapter or engine_admit_swap_in, which make room
 *   3. not the engine's   engine_copy_adapter
 *   4. the engine's       engine_finish_copy, and then engine_end_swap_in
 *   5. any                engine_free_read, whatever has happened
 *
 * Steps 3 and 4 are only for a read for which needs_copy is true. No read needs a copy on the CPU,
 * or while adapters have no budget: step 1 then puts the adapter on the device.
 */
#pragma once

#include "loader/adapter/adapter_data.h"
#include "worker/engine/adapters/engine_adapters.h"

/* The outcome of reading an adapter. */
typedef struct {
    Status status;
    double seconds;
    AdapterContent content;

    /* If the weights are still empty, they are filled from one of these images in host memory. */
    void *image;
    struct PinnedImage *pinned;

    AdapterVersion *version; /* The read holds a reference to it until the swap-in ends. */
    AdapterWeights *to_fill; /* NULL if there was no room, or if the version already had weights. */
    bool was_evicted;
    bool is_worth_keeping; /* The version can be evicted, so its image is worth caching. */
} AdapterRead;

static inline bool needs_copy(const AdapterRead *read)
{
    return read->version != NULL;
}

/* Packs an adapter into the device's layout. The result does not point into `data`. */
AdapterRead engine_pack_adapter(Engine *engine, const AdapterData *data);

/*
 * Starts a read from the version's cached image, or returns false if it has none. The caller must
 * hold a reference to the version.
 */
bool engine_recall_adapter(Engine *engine, const AdapterVersion *version, AdapterRead *read);

/* Wraps adapter_registry_bind. If the read has failed, this counts and returns that failure. */
Status engine_bind_adapter(Engine *engine, const Binding *binding, AdapterRead *read,
                           AdapterFacts *facts);

/*
 * The engine's thread calls `start_reading` when an evicted version is needed again. The callback
 * must not wait. It must retain the version, and engine_admit_swap_in releases that reference.
 */
void engine_set_reloader(Engine *engine,
                         void (*start_reading)(void *context, AdapterVersion *version),
                         void *context);
void engine_admit_swap_in(Engine *engine, AdapterVersion *version, AdapterRead *read);

/* Copies the image to the device and waits, perhaps for a pass too. It sets `read->status`. */
void engine_copy_adapter(Engine *engine, AdapterRead *read);

/* Marks the version as resident, or as evicted if the copy failed. Returns the read's status. */
Status engine_finish_copy(Engine *engine, AdapterRead *read);

/*
 * Caches the read's image in pinned memory, which a swap-in's copy does not wait to allocate. Call
 * it before engine_end_swap_in, but not on the engine's thread.
 */
void engine_keep_image(Engine *engine, AdapterRead *read);

void engine_end_swap_in(Engine *engine, AdapterRead *read);

/* Does both parts of step 4 for a load. If the copy has failed, the name is unbound again. */
Status engine_finish_load(Engine *engine, const char *name, AdapterRead *read, AdapterFacts *facts);

/*
 * Frees all but the read's status. It may wait for the device, so keep it off the engine's thread.
 */
void engine_free_read(Engine *engine, AdapterRead *read);
