#include "scheduler/adapter_registry.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "scheduler/tree.h"

static int compare_handles(const void *first, const void *second)
{
    return compare_ids(handle_of(first), handle_of(second));
}

static int compare_names(const void *first, const void *second)
{
    return strcmp(((const AdapterName *)first)->text, ((const AdapterName *)second)->text);
}

static AdapterName *find_name(const AdapterRegistry *registry, const char *name)
{
    return tree_find(&registry->by_name, &(AdapterName){.text = (char *)name}, compare_names);
}

Status adapter_name_unknown(const char *name)
{
    return failure(STATUS_NOT_FOUND, "no adapter named '%.512s' is loaded", name);
}

void adapter_registry_init(AdapterRegistry *registry)
{
    *registry = (AdapterRegistry){0};
    TAILQ_INIT(&registry->names);
    residency_init(&registry->memory);
}

Status adapter_name_check(const char *name)
{
    if (name[0] == '\0' || strlen(name) > MAX_ADAPTER_NAME) {
        return failure(STATUS_INVALID_ARGUMENT, "an adapter's name must have 1 to %d bytes",
                       MAX_ADAPTER_NAME);
    }
    return success();
}

/* Call this after any change to a version's names, pins or users. */
static void update_or_free(AdapterRegistry *registry, AdapterVersion *version)
{
    if (version->names > 0 || version->users > 0) {
        residency_update(&registry->memory, version);
        return;
    }

    residency_remove(&registry->memory, version);
    if (registry->on_free != NULL) {
        registry->on_free(registry->context, version);
    }
    tdelete(version, &registry->by_handle, compare_handles);
    while (version->origins != NULL) {
        AdapterOrigin *origin = version->origins;
        version->origins = origin->next;
        free(origin);
    }
    free(version);
}

AdapterVersion *adapter_retain(AdapterVersion *version)
{
    if (version != NULL) {
        version->users++;
    }
    return version;
}

void adapter_release(AdapterRegistry *registry, AdapterVersion *version)
{
    if (version != NULL) {
        version->users--;
        update_or_free(registry, version);
    }
}

static void count_pin(Residency *memory, AdapterVersion *version, bool is_added)
{
    memory->pinned -= version->pins > 0 ? version->content.size_bytes : 0;
    version->pins = is_added ? version->pins + 1 : version->pins - 1;
    memory->pinned += version->pins > 0 ? version->content.size_bytes : 0;
}

/* Rebinds the name to `version`, or to NULL. The caller must then update_or_free `version`. */
static void point_name(AdapterRegistry *registry, AdapterName *name, AdapterVersion *version,
                       bool is_pinned)
{
    AdapterVersion *previous = name->version;

    if (version != NULL) {
        version->names++;
    }
    if (version != NULL && is_pinned) {
        count_pin(&registry->memory, version, true);
    }
    if (previous != NULL && name->is_pinned) {
        count_pin(&registry->memory, previous, false);
    }
    if (previous != NULL) {
        previous->names--;
        update_or_free(registry, previous);
    }

    registry->memory.changes++;
    name->version = version;
    name->is_pinned = is_pinned;
}

static AdapterName *add_name(AdapterRegistry *registry, const char *text)
{
    size_t size = strlen(text) + 1;
    AdapterName *name = calloc(1, sizeof *name + size);
    if (name == NULL) {
        return NULL;
    }

    name->text = memcpy(name + 1, text, size);
    if (tsearch(name, &registry->by_name, compare_names) == NULL) {
        free(name);
        return NULL;
    }
    TAILQ_INSERT_TAIL(&registry->names, name, link);
    registry->name_count++;
    return name;
}

static void remove_name(AdapterRegistry *registry, AdapterName *name)
{
    point_name(registry, name, NULL, false);
    tdelete(name, &registry->by_name, compare_names);
    TAILQ_REMOVE(&registry->names, name, link);
    registry->name_count--;
    free(name);
}

void adapter_registry_clear(AdapterRegistry *registry)
{
    AdapterName *next = NULL;

    for (AdapterName *name = TAILQ_FIRST(&registry->names); name != NULL; name = next) {
        next = TAILQ_NEXT(name, link);
        remove_name(registry, name);
    }
}

static AdapterVersion *find_version(const AdapterRegistry *registry, uint64_t handle)
{
    return tree_find(&registry->by_handle, &(AdapterVersion){.content.handle = handle},
                     compare_handles);
}

/* Finds the version with this content, or adds an evicted one. */
static Status intern(AdapterRegistry *registry, const AdapterContent *content,
                     AdapterVersion **found)
{
    AdapterVersion *version = *found = find_version(registry, content->handle);

    if (version != NULL) {
        return digests_equal(&version->content.digest, &content->digest)
                   ? success()
                   : failure(STATUS_ALREADY_EXISTS, "other content already has handle %" PRIu64,
                             content->handle);
    }

    version = calloc(1, sizeof *version);
    if (version == NULL) {
        return out_of_memory("an adapter");
    }
    version->content = *content;
    version->content.weights = NULL;
    if (tsearch(version, &registry->by_handle, compare_handles) == NULL) {
        free(version);
        return out_of_memory("an adapter");
    }
    *found = version;
    return success();
}

static Status add_origin(AdapterVersion *version, const AdapterOrigin *origin)
{
    for (const AdapterOrigin *known = version->origins; known != NULL; known = known->next) {
        if (strcmp(known->path, origin->path) == 0 && known->alpha == origin->alpha &&
            known->is_confined == origin->is_confined) {
            return success();
        }
    }

    size_t size = strlen(origin->path) + 1;
    AdapterOrigin *copy = malloc(sizeof *copy + size);
    if (copy == NULL) {
        return out_of_memory("an adapter's path");
    }

    *copy = *origin;
    copy->path = memcpy(copy + 1, origin->path, size);
    copy->next = version->origins;
    version->origins = copy;
    return success();
}

/* Sets `has_room` if the version fits in memory once `name`, which may be NULL, is bound to it. */
static Status find_room(const Residency *memory, const AdapterName *name,
                        const AdapterVersion *version, bool is_pinned, bool *has_room)
{
    const AdapterVersion *previous = name != NULL ? name->version : NULL;
    bool unpins = previous != NULL && name->is_pinned && previous->pins == 1;
    size_t unpinned = unpins ? previous->content.size_bytes : 0;

    *has_room = true;
    if (version->residence != ADAPTER_EVICTED) {
        return success();
    }
    TRY(residency_check_size(memory, version->content.size_bytes, unpinned));

    Status room = residency_check_room(memory, version->content.size_bytes,
                                       unpins && previous->users == 0 ? unpinned : 0);
    *has_room = !failed(room);
    return is_pinned ? room : success();
}

static Status bind_name(AdapterRegistry *registry, const Binding *binding, AdapterVersion *version,
                        AdapterContent *content)
{
    AdapterName *name = find_name(registry, binding->name);
    bool is_pinned = binding->pin || binding->origin.path == NULL;
    bool has_room = false;

    TRY(adapter_name_check(binding->name));
    if (name != NULL && name->version != version && !binding->replace) {
        return failure(STATUS_ALREADY_EXISTS,
                       "adapter '%s' is already loaded with other content; ask to replace it",
                       binding->name);
    }
    TRY(find_room(&registry->memory, name, version, is_pinned, &has_room));
    if (binding->origin.path != NULL) {
        TRY(add_origin(version, &binding->origin));
    }

    name = name != NULL ? name : add_name(registry, binding->name);
    if (name == NULL) {
        return out_of_memory("an adapter's name");
    }
    point_name(registry, name, version, is_pinned);
    residency_note_use(&registry->memory, version);
    if (has_room) {
        residency_admit(&registry->memory, version, content);
    }
    return success();
}

Status adapter_registry_bind(AdapterRegistry *registry, const Binding *binding,
                             AdapterContent *content, AdapterVersion **bound)
{
    AdapterVersion *version = NULL;
    Status status = intern(registry, content, &version);

    if (!failed(status)) {
        status = bind_name(registry, binding, adapter_retain(version), content);
        *bound = failed(status) ? NULL : version;
        adapter_release(registry, version);
    }
    adapter_content_drop_weights(content);
    return status;
}

Status adapter_registry_unbind(AdapterRegistry *registry, const char *name)
{
    AdapterName *found = find_name(registry, name);
    if (found == NULL) {
        return adapter_name_unknown(name);
    }

    remove_name(registry, found);
    return success();
}

Status adapter_registry_find_name(const AdapterRegistry *registry, const char *name,
                                  AdapterVersion **version)
{
    const AdapterName *found = find_name(registry, name);

    *version = found != NULL ? found->version : NULL;
    return found != NULL || name[0] == '\0' ? success() : adapter_name_unknown(name);
}

Status adapter_registry_find_handle(const AdapterRegistry *registry, uint64_t handle,
                                    AdapterVersion **version)
{
    *version = find_version(registry, handle);

    if (handle != 0 && (*version == NULL || (*version)->names == 0)) {
        return failure(STATUS_NOT_FOUND, "no adapter with handle %" PRIu64 " is loaded", handle);
    }
    return success();
}
