/*
 * Adapters on the device.
 *
 * With an arena, an adapter arrives in two steps. Its image is packed on the host, and its weights
 * start out empty. They are filled once the engine has made room. Without an arena there is no
 * room to make: each adapter has an allocation of its own from the start.
 */
#pragma once

#include "loader/adapter/adapter_data.h"
#include "scheduler/adapter_registry.h"
#include "worker/weights/arena.h"
#include "worker/weights/image_cache.h"
#include "worker/weights/model_weights.h"

typedef struct {
    const ModelWeights *model;
    Arena *arena; /* NULL on the CPU, and for as long as adapters have no budget. */
    ImageCache images;
    pthread_mutex_t fill_mutex; /* The arena requires that only one adapter is filled at a time. */

    /* Evicted adapters that were outside the arena wait here for adapter_store_tidy(). */
    pthread_mutex_t retired_mutex;
    SLIST_HEAD(, Placed) retired;
} AdapterStore;

/* The model need not have been created yet. */
void adapter_store_init(AdapterStore *store, const ModelWeights *model, Backend *backend);

/* Every adapter's weights must have been dropped. */
void adapter_store_destroy(AdapterStore *store);

/*
 * Returns the memory of dropped adapters to the driver. That may wait for the whole device, so the
 * engine's thread must not call it.
 */
void adapter_store_tidy(AdapterStore *store);

/*
 * Packs an adapter, after which `data` is no longer needed. Any thread may call this, even during a
 * pass. The caller gives `content` to the registry or drops its weights. If the weights are still
 * empty, `image` is set to the image to fill them from, which the caller frees; otherwise it is set
 * to NULL.
 */
Status adapter_weights_create(AdapterStore *store, const AdapterData *data, AdapterContent *content,
                              void **image);

/* Creates empty weights for an image of `size` bytes that was packed earlier. */
Status adapter_weights_create_empty(AdapterStore *store, size_t size, AdapterWeights **weights);

/*
 * Copies an image to the device and waits for the copy, so the engine's thread must not call it. It
 * temporarily writes device addresses into the image, so no other thread may read the image
 * meanwhile.
 */
Status adapter_weights_fill(AdapterWeights *weights, void *image);

/*
 * Calls `visit` with each site of an adapter, which the caller keeps resident. The sites point into
 * device memory. No other adapter can be filled meanwhile, so the engine's thread must not call
 * this.
 */
typedef Status (*SiteVisitor)(void *context, size_t index, const AdapterSite *site);
Status adapter_weights_visit(const AdapterWeights *weights, SiteVisitor visit, void *context);

/*
 * Returns a segment, still without rows, for a resident adapter. It is valid for only one pass,
 * since the arena may move the adapter afterwards.
 */
Segment adapter_weights_segment(const AdapterVersion *version);
