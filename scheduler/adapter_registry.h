/*
 * The adapters that are loaded: immutable versions, and the names bound to them.
 *
 * A version admits new sequences while it has a name. It lives while it has a name or a user, so
 * that sequences in progress finish on the weights they began with.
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
    TAILQ_HEAD(, AdapterName) names; /* In the order of their loading. */
    size_t name_count;
    Residency memory;

    /* If it is set, it is told of each version that is about to be freed. */
    void (*on_free)(void *context, AdapterVersion *version);
    void *context;
} AdapterRegistry;

typedef struct {
    const char *name;
    bool replace;
    bool pin;
    AdapterOrigin origin; /* Without a path there is no way back, so the name is pinned. */
} Binding;

void adapter_registry_init(AdapterRegistry *registry);

/* Every user must have released its version. */
void adapter_registry_clear(AdapterRegistry *registry);

Status adapter_name_check(const char *name);

/*
 * Binds a name to this content, and gives the version that holds it. If there is no room for it
 * now, it starts out evicted. The registry takes the weights in every case.
 */
Status adapter_registry_bind(AdapterRegistry *registry, const Binding *binding,
                             AdapterContent *content, AdapterVersion **bound);
Status adapter_registry_unbind(AdapterRegistry *registry, const char *name);

/* Both find only versions that admit sequences. An empty name or handle 0 gives NULL: the base. */
Status adapter_registry_find_name(const AdapterRegistry *registry, const char *name,
                                  AdapterVersion **version);
Status adapter_registry_find_handle(const AdapterRegistry *registry, uint64_t handle,
                                    AdapterVersion **version);

/* The NOT_FOUND for a name. */
Status adapter_name_unknown(const char *name);

/* Both accept NULL. */
AdapterVersion *adapter_retain(AdapterVersion *version);
void adapter_release(AdapterRegistry *registry, AdapterVersion *version);
