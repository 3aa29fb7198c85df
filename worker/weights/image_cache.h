/*
 * Adapters' images in pinned host memory, within a budget. The least recently used goes first.
 *
 * An adapter keeps its image while it is on the device too, so that evicting it copies nothing.
 * Any thread may call these. Pinning and unpinning are slow and may wait for the whole device, so
 * memory is pinned only when an image needs it, and passes from one image to the next if it fits.
 */
#pragma once

#include <pthread.h>

#include "kernels/backend.h"
#include "scheduler/adapter_version.h"

typedef struct PinnedImage {
    void *data;
    size_t capacity;

    /* Only the cache uses the fields below, under its mutex. */
    AdapterVersion *owner; /* NULL if the memory is spare. */
    size_t borrowers;
    LIST_ENTRY(PinnedImage) link;
} PinnedImage;

typedef struct {
    size_t budget;
    size_t pinned_bytes;
    size_t image_count;
} ImageCacheLoad;

typedef struct {
    Backend *backend;
    pthread_mutex_t mutex; /* Never held during a copy or a call of the back end. */
    ImageCacheLoad load;
    LIST_HEAD(, PinnedImage) images;
} ImageCache;

/* The budget starts as zero, which keeps nothing. */
void image_cache_init(ImageCache *cache, Backend *backend);
void image_cache_set_budget(ImageCache *cache, size_t bytes);

/* Every version must have been forgotten. */
void image_cache_destroy(ImageCache *cache);

ImageCacheLoad image_cache_load(const ImageCache *cache);

/*
 * Borrows a version's image, or returns NULL if it has none. The image stays in the cache until
 * image_cache_give_back(), which accepts NULL.
 */
PinnedImage *image_cache_borrow(ImageCache *cache, const AdapterVersion *version);
void image_cache_give_back(ImageCache *cache, PinnedImage *image);

/*
 * Borrows a version's image, after storing a copy of `data` if the version had none. It returns
 * NULL if there is no room. Without `may_pin` it only reuses memory, and does not call the back
 * end.
 */
PinnedImage *image_cache_keep(ImageCache *cache, AdapterVersion *version, const void *data,
                              bool may_pin);

/* Call this before freeing a version. The memory of its image becomes spare. */
void image_cache_forget(ImageCache *cache, AdapterVersion *version);

/* Unpins spare memory, except for `kept` allocations. */
void image_cache_trim(ImageCache *cache, size_t kept);
