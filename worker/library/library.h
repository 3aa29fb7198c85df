/* The structs behind the handles of polylora.h, and what the library's files share. */
#pragma once

#include <pthread.h>

#include "worker/include/polylora.h"
#include "worker/model/model.h"

struct pl_adapter {
    pl_model *owner;
    char name[32]; /* The engine's registry knows the adapter by this made-up name. */
    uint64_t handle;
    size_t label_count;
    TextFormat *format;
    bool is_freed; /* The program has freed it, but it is still the active adapter. */
    TAILQ_ENTRY(pl_adapter) link;
};

struct pl_model {
    Model model;

    pthread_mutex_t mutex; /* Guards the engine and the fields below. */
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

/* The first fails for another model's adapter. In both, a NULL adapter is the base model. */
Status check_adapter(const pl_model *model, const pl_adapter *adapter);
TextFormat *format_of(const pl_model *model, const pl_adapter *adapter);

void destroy_adapter(pl_adapter *adapter);

/*
 * Copies element `index` of an array of structs that start with their size. If the program was
 * built with an older header, the fields that it lacks become zero. If it was built with a newer
 * one, this fails when a field that this version lacks is set.
 */
Status read_struct(const void *array, size_t index, const char *name, void *copy, size_t size);
