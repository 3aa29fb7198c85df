/* A version is an adapter's content, which never changes, with the counts of what refers to it. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <sys/queue.h>

#include "common/digest.h"
#include "common/status.h"
#include "scheduler/share.h"

/* The struct that holds an adapter's weights on the device has this as its first member. */
typedef struct AdapterWeights {
    void (*destroy)(struct AdapterWeights *weights);
    bool is_empty; /* The weights have no bytes yet. Those are copied in once there is room. */
} AdapterWeights;

/* The result of loading an adapter. */
typedef struct {
    uint64_t handle;
    Digest digest;
    size_t max_rank;
    size_t size_bytes;
    size_t label_count; /* The number of outputs of its own score head, or 0 if it has none. */

    /* An activated LoRA applies only from a position that each sequence gives. */
    bool is_activated;
    AdapterWeights *weights; /* NULL while the weights are not in memory. */
} AdapterContent;

/*
 * A place that the content can be read from again. A list of origins only grows at its head, so any
 * thread may read it without a lock.
 */
typedef struct AdapterOrigin {
    const char *path;
    float alpha;
    bool is_confined; /* The path must lie in the folders that requests may read. */
    struct AdapterOrigin *next;
} AdapterOrigin;

typedef enum {
    ADAPTER_EVICTED,
    ADAPTER_SWAPPING_IN, /* Its memory is reserved, and it is being read or copied. */
    ADAPTER_RESIDENT,
} Residence;

/*
 * Invariants of a version:
 *
 * - It has a name or a user; otherwise it is freed.
 * - Every pin is also counted as a name, and every hold as a user.
 * - It has weights exactly when it is resident or being copied.
 * - It is idle exactly when it is resident, evictable and not held.
 */
typedef struct AdapterVersion {
    AdapterContent content;
    AdapterOrigin *origins;

    size_t names;           /* The names that are bound to the version. */
    size_t pins;            /* The names that forbid its eviction. */
    size_t users;           /* The sequences and readers that point to it, even if it is evicted. */
    size_t holds;           /* The users that need it in memory. */
    size_t waiting_streams; /* The users that wait in the batcher. */
    Share share;
    size_t step_tokens; /* The tokens of all the Step rows that have used it. */

    Residence residence;
    Status failure; /* Why its last swap-in failed. */
    bool is_idle;
    TAILQ_ENTRY(AdapterVersion) idle_link;

    /* While `is_being_read` is set, the next two fields belong to the thread that reads it. */
    bool is_being_read;
    const AdapterOrigin *origins_to_read;
    STAILQ_ENTRY(AdapterVersion) read_link;

    bool is_being_copied; /* The version stays ADAPTER_SWAPPING_IN until the copy ends. */

    /* The cache of adapter images in host memory uses these two, from other threads. */
    struct PinnedImage *image; /* The cache owns the image, and its mutex guards this. */
    atomic_size_t last_use;    /* Higher for a later use, and highest while the version is held. */
} AdapterVersion;

static inline void adapter_content_drop_weights(AdapterContent *content)
{
    if (content->weights != NULL) {
        content->weights->destroy(content->weights);
        content->weights = NULL;
    }
}

/* A NULL version is the base model, whose handle is 0. */
static inline uint64_t handle_of(const AdapterVersion *version)
{
    return version != NULL ? version->content.handle : 0;
}
