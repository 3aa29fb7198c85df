/* What stands behind the public header's handles. */
#pragma once

#include <pthread.h>

#include "worker/include/polylora.h"
#include "worker/model/model.h"

struct pl_adapter {
    pl_model *owner;
    char name[32]; /* In the engine's registry. */
    uint64_t handle;
    size_t label_count;
    TextFormat *format;
    bool is_freed; /* The host has let go; it lingers while it is active. */
    TAILQ_ENTRY(pl_adapter) link;
};

struct pl_model {
    Model model;

    pthread_mutex_t mutex; /* For the engine, and for what follows. */
    TAILQ_HEAD(, pl_adapter) adapters;
    pl_adapter *active;
};

pl_status to_public(Status status);

/* Fails for a NULL model, and for a call from inside one of its callbacks. */
Status lock_model(pl_model *model);
void unlock_model(pl_model *model);

/* Fails if `pointer` is NULL. */
#define require(pointer, name) \
    ((pointer) != NULL ? success() : failure(STATUS_INVALID_ARGUMENT, "'%s' is NULL", name))

/* Both accept NULL, which is the base model. */
Status check_adapter(const pl_model *model, const pl_adapter *adapter);
TextFormat *format_of(const pl_model *model, const pl_adapter *adapter);

void destroy_adapter(pl_adapter *adapter);

/*
 * Copies element `index` of an array of structs that start with their size. A host built against
 * an older header leaves the newer fields zero; a newer one must not have set any that we lack.
 */
Status read_struct(const void *array, size_t index, const char *name, void *copy, size_t size);
