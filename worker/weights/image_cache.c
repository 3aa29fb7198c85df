#include "worker/weights/image_cache.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "common/log.h"

void image_cache_init(ImageCache *cache, Backend *backend)
{
    *cache = (ImageCache){backend, PTHREAD_MUTEX_INITIALIZER};
    LIST_INIT(&cache->images);
}

void image_cache_set_budget(ImageCache *cache, size_t bytes)
{
    pthread_mutex_lock(&cache->mutex);
    cache->load.budget = bytes;
    pthread_mutex_unlock(&cache->mutex);
}

void image_cache_destroy(ImageCache *cache)
{
    image_cache_trim(cache, 0);
    assert(LIST_EMPTY(&cache->images));
}

ImageCacheLoad image_cache_load(const ImageCache *cache)
{
    pthread_mutex_t *mutex = (pthread_mutex_t *)&cache->mutex;

    pthread_mutex_lock(mutex);
    ImageCacheLoad load = cache->load;
    pthread_mutex_unlock(mutex);
    return load;
}

PinnedImage *image_cache_borrow(ImageCache *cache, const AdapterVersion *version)
{
    pthread_mutex_lock(&cache->mutex);
    PinnedImage *image = version->image;
    if (image != NULL) {
        image->borrowers++;
    }
    pthread_mutex_unlock(&cache->mutex);
    return image;
}

void image_cache_give_back(ImageCache *cache, PinnedImage *image)
{
    if (image != NULL) {
        pthread_mutex_lock(&cache->mutex);
        image->borrowers--;
        pthread_mutex_unlock(&cache->mutex);
    }
}

/* From here to find_memory, the caller holds the mutex. */

static void disown(ImageCache *cache, PinnedImage *image)
{
    if (image != NULL && image->owner != NULL) {
        image->owner->image = NULL;
        image->owner = NULL;
        cache->load.image_count--;
    }
}

/* An image only saves time, so a failure is logged and gives NULL. */
static PinnedImage *create_image(Backend *backend, size_t size)
{
    PinnedImage *image = calloc(1, sizeof *image);
    Status status = out_of_memory("an image");

    if (image != NULL) {
        image->capacity = size;
        status = backend->allocate_pinned(backend, size, &image->data);
    }
    if (failed(status)) {
        log_warning("an adapter is not kept in host memory: %s", status.message);
        free(image);
        return NULL;
    }
    return image;
}

/* Frees an image. The mutex is released during the back end's call. */
static void unpin(ImageCache *cache, PinnedImage *image)
{
    disown(cache, image);
    LIST_REMOVE(image, link);

    pthread_mutex_unlock(&cache->mutex);
    cache->backend->release_pinned(cache->backend, image->data);
    pthread_mutex_lock(&cache->mutex);

    cache->load.pinned_bytes -= image->capacity;
    free(image);
}

/* Pins memory for an image, or returns NULL. The mutex is released during the back end's call. */
static PinnedImage *pin(ImageCache *cache, size_t size)
{
    cache->load.pinned_bytes += size;
    pthread_mutex_unlock(&cache->mutex);
    PinnedImage *image = create_image(cache->backend, size);
    pthread_mutex_lock(&cache->mutex);

    if (image == NULL) {
        cache->load.pinned_bytes -= size;
        return NULL;
    }
    LIST_INSERT_HEAD(&cache->images, image, link);
    return image;
}

/* An image may waste a fifth of the memory that it inherits. */
static bool fits(const PinnedImage *image, size_t size)
{
    return size <= image->capacity && image->capacity - size <= image->capacity / 5;
}

/*
 * The image of lowest worth is reused first: spare memory that fits, then other spare memory, then
 * the least recently used image.
 */
static size_t worth(const PinnedImage *image, size_t size)
{
    if (image->owner == NULL) {
        return fits(image, size) ? 0 : 1;
    }
    return 2 + atomic_load(&image->owner->last_use);
}

static PinnedImage *first_to_go(const ImageCache *cache, size_t size)
{
    PinnedImage *found = NULL;
    PinnedImage *image = NULL;

    LIST_FOREACH (image, &cache->images, link) {
        if (image->borrowers == 0 && (found == NULL || worth(image, size) < worth(found, size))) {
            found = image;
        }
    }
    return found;
}

static PinnedImage *find_memory(ImageCache *cache, size_t size, bool may_pin)
{
    while (size <= cache->load.budget) {
        PinnedImage *victim = first_to_go(cache, size);
        bool has_room = cache->load.pinned_bytes <= cache->load.budget - size;

        if (victim != NULL && fits(victim, size) && (victim->owner == NULL || !has_room)) {
            disown(cache, victim);
            return victim;
        }
        if (may_pin && has_room) {
            return pin(cache, size);
        }
        if (!may_pin || victim == NULL) {
            break;
        }
        unpin(cache, victim);
    }
    return NULL;
}

PinnedImage *image_cache_keep(ImageCache *cache, AdapterVersion *version, const void *data,
                              bool may_pin)
{
    size_t size = version->content.size_bytes;
    PinnedImage *image = image_cache_borrow(cache, version);
    if (image != NULL) {
        return image;
    }

    pthread_mutex_lock(&cache->mutex);
    image = find_memory(cache, size, may_pin);
    if (image == NULL) {
        pthread_mutex_unlock(&cache->mutex);
        return NULL;
    }
    image->borrowers = 1;
    pthread_mutex_unlock(&cache->mutex);

    memcpy(image->data, data, size);

    /* Another thread may have kept the same content meanwhile. This copy is then spare. */
    pthread_mutex_lock(&cache->mutex);
    if (version->image == NULL) {
        version->image = image;
        image->owner = version;
        cache->load.image_count++;
    }
    pthread_mutex_unlock(&cache->mutex);
    return image;
}

void image_cache_forget(ImageCache *cache, AdapterVersion *version)
{
    pthread_mutex_lock(&cache->mutex);
    disown(cache, version->image);
    pthread_mutex_unlock(&cache->mutex);
}

/* Returns the first spare allocation after `skipped` others, or NULL. */
static PinnedImage *find_spare(const ImageCache *cache, size_t skipped)
{
    PinnedImage *image = NULL;

    LIST_FOREACH (image, &cache->images, link) {
        if (image->owner == NULL && image->borrowers == 0 && skipped-- == 0) {
            break;
        }
    }
    return image;
}

void image_cache_trim(ImageCache *cache, size_t kept)
{
    pthread_mutex_lock(&cache->mutex);
    for (PinnedImage *image = NULL; (image = find_spare(cache, kept)) != NULL;) {
        unpin(cache, image);
    }
    pthread_mutex_unlock(&cache->mutex);
}
