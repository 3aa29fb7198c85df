/*
 * Which adapters are in memory, within a budget.
 *
 * A resident version that nobody holds or pins is idle, and the one idle for longest makes room
 * first. A version without a name never does: its files have probably been overwritten.
 */
#pragma once

#include "scheduler/adapter_version.h"

/* Invariant: each size and count is the sum over the versions in that state. */
typedef struct {
    size_t budget;
    size_t used; /* By resident and returning versions. */
    size_t pinned;
    size_t idle_size;
    size_t resident_count;
    size_t evictions;
    size_t changes; /* Of any version's residence, and of what any name is bound to. */
    size_t uses;    /* The clock of each version's `last_use`. */
    TAILQ_HEAD(, AdapterVersion) idle;

    /* Must not wait. It leads to adapter_finish_reading, and retains the version until then. */
    void (*start_reading)(void *context, AdapterVersion *version);
    void *context;
} Residency;

/* The budget starts without a limit. */
void residency_init(Residency *memory);

/* How much could be had now, by evicting all that is idle. */
size_t residency_room(const Residency *memory);

/* Fails if `size` can never fit beside the pinned adapters, less `unpinned` bytes of those. */
Status residency_check_size(const Residency *memory, size_t size, size_t unpinned);

/* Fails unless `size` fits now, once `credit` bytes that are in use have been given up. */
Status residency_check_room(const Residency *memory, size_t size, size_t credit);

/* Call after a change to a version's names or pins. It evicts until the budget is kept. */
void residency_update(Residency *memory, AdapterVersion *version);

/*
 * Takes the weights out of `content`, unless the version has some. The caller has seen to room.
 * Empty weights leave the version returning, and the caller goes on with adapter_begin_copy.
 */
void residency_admit(Residency *memory, AdapterVersion *version, AdapterContent *content);

/* Moves the version's image to the end of the line for leaving host memory. */
void residency_note_use(Residency *memory, AdapterVersion *version);

/* For a version that is about to be freed. */
void residency_remove(Residency *memory, AdapterVersion *version);

bool adapter_is_evictable(const AdapterVersion *version);

/*
 * Keeps a version in memory, and starts to bring it back if it was evicted. `credit` is as above.
 * A held version that is evicted has failed to return.
 */
Status adapter_hold(Residency *memory, AdapterVersion *version, size_t credit);
void adapter_let_go(Residency *memory, AdapterVersion *version);

/* Takes the content's weights in every case. */
void adapter_finish_reading(Residency *memory, AdapterVersion *version, Status status,
                            AdapterContent *content);

/*
 * The empty weights that the version has just taken, or NULL. The caller fills them, and retains
 * the version until adapter_finish_copy. That makes it resident, or evicts it after a failure.
 */
AdapterWeights *adapter_begin_copy(AdapterVersion *version);
void adapter_finish_copy(Residency *memory, AdapterVersion *version, Status status);
