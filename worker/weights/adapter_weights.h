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
    pthread_mutex_t fill_mutex; /* One adapter is filled at a time, as the arena asks. */

    /* Evicted adapters that were outside the arena: see adapter_store_tidy. */
    pthread_mutex_t retired_mutex;
    SLIST_HEAD(, Placed) retired;
} AdapterStore;

/* The model need not have been created yet. */
void adapter_store_init(AdapterStore *store, const ModelWeights *model, Backend *backend);

/* Every adapter's weights must have been dropped. */
void adapter_store_destroy(AdapterStore *store);

/*
 * Gives the driver back the memory that dropped adapters have left. That may wait for the whole
 * device, so it is not for the engine's thread.
 */
void adapter_store_tidy(AdapterStore *store);

/*
 * Any thread may call this, also during a pass. The caller gives the content to the registry or
 * drops its weights; `data` is not needed afterwards. If the weights are empty, `image` is what to
 * fill them from, and the caller frees it. Otherwise it is NULL.
 */
Status adapter_weights_create(AdapterStore *store, const AdapterData *data, AdapterContent *content,
                              void **image);

/* For an image that has been packed before. */
Status adapter_weights_create_empty(AdapterStore *store, size_t size, AdapterWeights **weights);

/*
 * One copy, which this waits for: so it is not for the engine's thread either. It borrows the
 * image's sites to write addresses in, so nobody else may read the image meanwhile.
 */
Status adapter_weights_fill(AdapterWeights *weights, void *image);

/*
 * Lets `visit` read each site of an adapter that stays resident. Their pointers are the device's.
 * No other adapter can arrive meanwhile, so it is not for the engine's thread.
 */
typedef Status (*SiteVisitor)(void *context, size_t index, const AdapterSite *site);
Status adapter_weights_visit(const AdapterWeights *weights, SiteVisitor visit, void *context);

/* A segment of this resident adapter, with no rows yet. It is good for one pass: see arena.h. */
Segment adapter_weights_segment(const AdapterVersion *version);
