/*
 * Residency decides which adapters are in memory, within a budget of bytes.
 *
 * A resident version that nobody holds or pins is *idle*, and the one that has been idle for
 * longest is evicted first. A version without a name is never evicted, because its files have
 * probably been overwritten.
 */
#pragma once

#include "scheduler/adapter_version.h"

/* Invariant: each size and count is the sum over the versions in that state. */
typedef struct {
    size_t budget;
    size_t used; /* The bytes of the versions that are resident or being swapped in. */
    size_t pinned;
    size_t idle_size;
    size_t resident_count;
    size_t evictions;
    size_t changes; /* Counts the changes to any version's residence, and to any name's binding. */
    size_t uses;    /* The clock of each version's `last_use`. */
    TAILQ_HEAD(, AdapterVersion) idle;

    /*
     * This callback starts a swap-in, and must not block. It retains the version, has its files
     * read, and has adapter_finish_reading called at the end.
     */
    void (*start_reading)(void *context, AdapterVersion *version);
    void *context;
} Residency;

/* The budget starts without a limit. */
void residency_init(Residency *memory);

/* Returns the bytes that would be free if every idle version were evicted. */
size_t residency_room(const Residency *memory);

/*
 * Fails if `size` can never fit beside the pinned adapters, of which `unpinned` bytes are about to
 * lose their pins.
 */
Status residency_check_size(const Residency *memory, size_t size, size_t unpinned);

/* Fails unless `size` fits now, once `credit` bytes that are in use have been given up. */
Status residency_check_room(const Residency *memory, size_t size, size_t credit);

/* Call this after a change to a version's names or pins. It evicts until the budget is kept. */
void residency_update(Residency *memory, AdapterVersion *version);

/*
 * Moves the weights from `content` to the version, unless the version has some. The caller must
 * have checked that there is room. Empty weights leave the version in ADAPTER_SWAPPING_IN, and the
 * caller continues with adapter_begin_copy.
 */
void residency_admit(Residency *memory, AdapterVersion *version, AdapterContent *content);

/* Marks the version as just used, so that its image is the last to leave host memory. */
void residency_note_use(Residency *memory, AdapterVersion *version);

/* Frees the version's weights and marks it as evicted. */
void residency_remove(Residency *memory, AdapterVersion *version);

bool adapter_is_evictable(const AdapterVersion *version);

/*
 * Keeps a version in memory, and starts its swap-in if it was evicted. See residency_check_room for
 * `credit`. If a held version is found evicted later, its swap-in has failed.
 */
Status adapter_hold(Residency *memory, AdapterVersion *version, size_t credit);
void adapter_drop_hold(Residency *memory, AdapterVersion *version);

/* Ends the read that `start_reading` began. Takes ownership of the weights, also on failure. */
void adapter_finish_reading(Residency *memory, AdapterVersion *version, Status status,
                            AdapterContent *content);

/*
 * Returns the empty weights that the version has just taken, or NULL if there is nothing to copy.
 * The caller fills them, and retains the version until adapter_finish_copy, which makes it
 * resident, or evicts it after a failure.
 */
AdapterWeights *adapter_begin_copy(AdapterVersion *version);
void adapter_finish_copy(Residency *memory, AdapterVersion *version, Status status);
