/*
 * The adapters that are loaded: immutable versions, and the names bound to them.
 *
 * New sequences may use a version while it has a name. The version lives while it has a name or a
 * user, so that sequences in progress finish on the weights they began with.
 */
#pragma once

#include "scheduler/residency.h"

enum {
    MAX_ADAPTER_NAME = 512
};

typedef struct AdapterName {
    char *text;
    AdapterVersion *version;
    bool is_pinned;
    TAILQ_ENTRY(AdapterName) link;
} AdapterName;

typedef struct {
    void *by_handle;
    void *by_name;
    TAILQ_HEAD(, AdapterName) names; /* The name that was loaded first is first. */
    size_t name_count;
    Residency memory;

    /* This optional callback is called just before a version is freed. */
    void (*on_free)(void *context, AdapterVersion *version);
    void *context;
} AdapterRegistry;

typedef struct {
    const char *name;
    bool replace;
    bool pin;
    AdapterOrigin origin; /* An adapter with no path cannot be read again, so it is pinned. */
} Binding;

void adapter_registry_init(AdapterRegistry *registry);

/* Every user must have released its version. */
void adapter_registry_clear(AdapterRegistry *registry);

Status adapter_name_check(const char *name);

/*
 * Binds a name to this content, and sets `bound` to the version that holds it. If adapter memory
 * has no room now, an unpinned version starts out evicted. The registry takes ownership of the
 * content's weights, also on failure.
 */
Status adapter_registry_bind(AdapterRegistry *registry, const Binding *binding,
                             AdapterContent *content, AdapterVersion **bound);
Status adapter_registry_unbind(AdapterRegistry *registry, const char *name);

/*
 * Both find only versions that have a name. The empty name and handle 0 stand for the base model,
 * and give NULL.
 */
Status adapter_registry_find_name(const AdapterRegistry *registry, const char *name,
                                  AdapterVersion **version);
Status adapter_registry_find_handle(const AdapterRegistry *registry, uint64_t handle,
                                    AdapterVersion **version);

/* Returns the NOT_FOUND failure for a name that is not loaded. */
Status adapter_name_unknown(const char *name);

/* These add and remove a user of the version. Both accept NULL. */
AdapterVersion *adapter_retain(AdapterVersion *version);
void adapter_release(AdapterRegistry *registry, AdapterVersion *version);
