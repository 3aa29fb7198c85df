/* An adapter's content, which never changes, and all who have a claim on it. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <sys/queue.h>

#include "common/digest.h"
#include "common/status.h"
#include "scheduler/share.h"

/* The first member of whatever holds an adapter on the device. */
typedef struct AdapterWeights {
    void (*destroy)(struct AdapterWeights *weights);
    bool is_empty; /* They come without their bytes, which are copied once there is room. */
} AdapterWeights;

/* What a load gives. */
typedef struct {
    uint64_t handle;
    Digest digest;
    size_t max_rank;
    size_t size_bytes;
    size_t label_count;      /* The number of outputs of its own score head, or 0 if it has none. */
    bool is_activated;       /* aLoRA: it applies only from a position that each sequence gives. */
    AdapterWeights *weights; /* NULL while they are not in memory. */
} AdapterContent;

/* Where content was read from. A list only grows at its head, so any thread may walk it. */
typedef struct AdapterOrigin {
    const char *path;
    float alpha;
    bool is_confined; /* To the folders that requests may read. */
    struct AdapterOrigin *next;
} AdapterOrigin;

typedef enum {
    ADAPTER_EVICTED,
    ADAPTER_RETURNING, /* Its memory is set aside, and it is being read or copied. */
    ADAPTER_RESIDENT,
} Residence;

/*
 * Invariants:
 *
 * - It has a name or a user; otherwise it is freed.
 * - Every pin is a name, and every hold a user.
 * - It has weights exactly when it is resident or being copied.
 * - It is idle exactly when it is resident, evictable and not held.
 */
typedef struct AdapterVersion {
    AdapterContent content;
    AdapterOrigin *origins;

    size_t names;           /* Names that are bound to it. */
    size_t pins;            /* Those of them that forbid eviction. */
    size_t users;           /* Sequences and readers that point to it, also while it is evicted. */
    size_t holds;           /* Those of them that need it in memory. */
    size_t waiting_streams; /* Those of its users that wait in the batcher. */
    Share share;
    size_t step_tokens; /* Of all the Step rows that it has served. */

    Residence residence;
    Status failure; /* Why it last failed to return. */
    bool is_idle;
    TAILQ_ENTRY(AdapterVersion) idle_link;

    /* The reader's, while `is_being_read`. */
    bool is_being_read;
    const AdapterOrigin *origins_to_read;
    STAILQ_ENTRY(AdapterVersion) read_link;

    bool is_being_copied; /* It stays returning until that is over. */

    /* For the cache of images in host memory, which other threads use. */
    struct PinnedImage *image; /* The cache's, under its mutex. */
    atomic_size_t last_use;    /* It is higher for a later use, and highest while it is held. */
} AdapterVersion;

static inline void adapter_content_drop_weights(AdapterContent *content)
{
    if (content->weights != NULL) {
        content->weights->destroy(content->weights);
        content->weights = NULL;
    }
}

/* NULL is the base model. */
static inline uint64_t handle_of(const AdapterVersion *version)
{
    return version != NULL ? version->content.handle : 0;
}
