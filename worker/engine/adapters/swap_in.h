/*
 * An adapter's way onto the device, in a load or in a swap-in after eviction:
 *
 *   any thread     engine_pack_adapter or engine_recall_adapter
 *   the engine's   engine_bind_adapter or engine_admit_swap_in, which make room
 *   any other      engine_copy_adapter
 *   the engine's   engine_finish_copy, and then engine_end_swap_in
 *   any thread     engine_free_read, whatever has happened
 *
 * The third and fourth are only for a read that `needs_copy`. On the CPU, and for as long as
 * adapters have no budget, packing puts the adapter on the device and none has.
 */
#pragma once

#include "loader/adapter/adapter_data.h"
#include "worker/engine/adapters/engine_adapters.h"

/* The outcome of reading an adapter. */
typedef struct {
    Status status;
    double seconds;
    AdapterContent content;

    /* What its weights are to be filled from, if they are empty. */
    void *image;
    struct PinnedImage *pinned;

    AdapterVersion *version; /* Retained, until the swap-in ends. */
    AdapterWeights *to_fill; /* NULL if there was no room, or the version had weights. */
    bool was_evicted;
    bool is_worth_keeping; /* In host memory: the version can be evicted. */
} AdapterRead;

static inline bool needs_copy(const AdapterRead *read)
{
    return read->version != NULL;
}

/* `data` is not needed afterwards. */
AdapterRead engine_pack_adapter(Engine *engine, const AdapterData *data);

/* From its image in host memory; false if it has none. The version must be retained. */
bool engine_recall_adapter(Engine *engine, const AdapterVersion *version, AdapterRead *read);

/* See adapter_registry_bind. A read that has failed is counted, and its failure returned. */
Status engine_bind_adapter(Engine *engine, const Binding *binding, AdapterRead *read,
                           AdapterFacts *facts);

/*
 * `start_reading` is called on the engine's thread for an evicted version that is needed again. It
 * must not wait. It retains the version, and engine_admit_swap_in takes that over.
 */
void engine_set_reloader(Engine *engine,
                         void (*start_reading)(void *context, AdapterVersion *version),
                         void *context);
void engine_admit_swap_in(Engine *engine, AdapterVersion *version, AdapterRead *read);

/* It waits for the copy, and maybe for a pass to end. A failure goes to the read's status. */
void engine_copy_adapter(Engine *engine, AdapterRead *read);

/* The version is now resident, or else evicted. Gives the read's status. */
Status engine_finish_copy(Engine *engine, AdapterRead *read);

/*
 * A swap-in does not wait for memory to be pinned. If its image is still to be kept, another thread
 * than the engine's may call this before the swap-in ends.
 */
void engine_keep_image(Engine *engine, AdapterRead *read);

void engine_end_swap_in(Engine *engine, AdapterRead *read);

/* For a load: both of the engine's steps. If the copy has failed, the name is unbound again. */
Status engine_finish_load(Engine *engine, const char *name, AdapterRead *read, AdapterFacts *facts);

/* It leaves the status. It may wait for the device, so it is not for the engine's thread. */
void engine_free_read(Engine *engine, AdapterRead *read);
