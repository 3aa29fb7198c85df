/* Finds the version that a request's name stands for. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/cancellation.h"
#include "common/log.h"
#include "common/system.h"
#include "worker/serving/catalogue/catalogue_state.h"
#include "worker/serving/catalogue/following.h"

/* A first use waits this long for a copy that is under way to end. */
#define COPY_SECONDS 2.0

Status catalogue_create(const Model *model, const AdapterRoots *roots, Catalogue **created)
{
    Catalogue *catalogue = *created = calloc(1, sizeof *catalogue);
    if (catalogue == NULL) {
        return out_of_memory("the list of adapters");
    }

    catalogue->roots = roots;
    loader_init(&catalogue->loader, model, roots->count > 0 ? MAX_UNLOADED_NAMES : 0);
    return success();
}

void catalogue_use_loop(Catalogue *catalogue, Loop *loop)
{
    catalogue->loader.loop = loop;
}

void catalogue_set_policy(Catalogue *catalogue, const CataloguePolicy *policy)
{
    catalogue->policy = *policy;
}

void catalogue_destroy(Catalogue *catalogue)
{
    if (catalogue != NULL) {
        loader_clear(&catalogue->loader);
        free(catalogue);
    }
}

Status catalogue_log_refusal(const Catalogue *catalogue, const char *name, Status status)
{
    if (failed(status) && catalogue->loader.loop != NULL && !failed(cancellation_check())) {
        log_warning("refused adapter '%s': %s", name, status.message);
    }
    return status;
}

/* The message names the adapter and the file at fault. The whole path is in the log. */
static Status refusal_for_caller(const char *name, Status status)
{
    const char *end = strstr(status.message, ": ");
    char place[STATUS_MESSAGE_SIZE];

    if (status.message[0] == '/' && end != NULL) {
        const char *file =
            (const char *)memrchr(status.message, '/', (size_t)(end - status.message)) + 1;

        snprintf(place, sizeof place, "%.*s", (int)(end - file), file);
        status = status_without_path(place, status);
    }
    return reworded(status, "adapter '%.256s' cannot be loaded: %s", name, status.message);
}

/* A load finds any other fault of the files, and has the better words for it. */
static Status await_copy(const Supply *supply)
{
    SupplyState state;

    if (failed(supply_look(supply, &state))) {
        return success();
    }
    if (state.is_gone) {
        return supply->roots == NULL ? failure(STATUS_NOT_FOUND, "its files are gone") : success();
    }

    Status status = supply_settle(supply, COPY_SECONDS, &state);
    return status.code == STATUS_ABORTED ? status_with_code(STATUS_UNAVAILABLE, status)
                                         : cancellation_check();
}

static Status load_on_first_use(Catalogue *catalogue, Name *name)
{
    Supply supply = name->flag.path != NULL ? name->flag : supply_in_roots(catalogue, name);
    Load load = load_of_supply(&supply);
    Path path;

    if (name->state == NAME_UNLOADED) {
        return adapter_name_unknown(name->text);
    }
    TRY(supply.roots != NULL ? discovery_find(supply.roots, name->text, &path) : success());

    Status status = await_copy(&supply);
    if (failed(status)) {
        return refusal_for_caller(name->text, status);
    }
    status = catalogue_log_refusal(catalogue, name->text,
                                   following_load(&catalogue->loader, name, &supply, &load));
    if (!load.is_unreadable) {
        return status;
    }

    TRY(cancellation_check());
    return supply.roots == NULL || discovery_resembles_adapter(path.text)
               ? refusal_for_caller(name->text, status)
               : adapter_name_unknown(name->text);
}

/* A check that began at `since` or later is as good as a new one. */
static Status bring_up_to_date(Catalogue *catalogue, const char *text, double since, bool may_load)
{
    Loader *loader = &catalogue->loader;
    Status status = success();
    Name *name = NULL;

    TRY(names_claim(&loader->names, text, &name));

    if (name->state == NAME_LOADED && name->following.check_time < since) {
        status = following_check(loader, name);
    }
    if (!failed(status) && name->state != NAME_LOADED && may_load) {
        status = load_on_first_use(catalogue, name);
    }
    names_release(&loader->names, name);
    return status;
}

NamedVersion catalogue_version(Catalogue *catalogue, const char *name)
{
    const Model *model = catalogue->loader.model;

    return name[0] != '\0' ? names_share_version(&catalogue->loader.names, name)
                           : (NamedVersion){text_format_share(model->format),
                                            fingerprint_of(&model->digest, model->format)};
}

AdapterReference catalogue_parse(Catalogue *catalogue, const char *text)
{
    AdapterReference reference = {0};
    const char *suffix = fingerprint_suffix(text);
    size_t size = strlen(text);

    if (suffix != NULL && !catalogue_offers(catalogue, text, &(Fingerprint){0})) {
        memcpy(reference.fingerprint.text, suffix + 1, FINGERPRINT_DIGITS);
        size = (size_t)(suffix - text);
    }
    memcpy(reference.name, text, smaller(size, MAX_ADAPTER_NAME));
    return reference;
}

/* Gives no format to release unless it succeeds. */
static Status take_version(Catalogue *catalogue, const AdapterReference *reference,
                           NamedVersion *version)
{
    *version = catalogue_version(catalogue, reference->name);
    if (version->format == NULL) {
        return adapter_name_unknown(reference->name);
    }
    if (reference_accepts(reference, &version->fingerprint)) {
        return success();
    }

    text_format_release(version->format);
    version->format = NULL;
    return failure(STATUS_NOT_FOUND, "'%s@%s' is not loaded: this worker has version %s",
                   reference->name, reference->fingerprint.text, version->fingerprint.text);
}

Status catalogue_find_version(Catalogue *catalogue, const AdapterReference *reference,
                              NamedVersion *version)
{
    double now = system_seconds();

    if (names_is_due(&catalogue->loader.names, reference->name)) {
        TRY(bring_up_to_date(catalogue, reference->name, now - CHECK_SECONDS, true));
    }

    Status status = take_version(catalogue, reference, version);
    if (!failed(status) || reference->name[0] == '\0') {
        return status;
    }

    /* This is a first use, or a demand for a version that another worker may have seen first. */
    TRY(bring_up_to_date(catalogue, reference->name, now, true));
    return take_version(catalogue, reference, version);
}

Status catalogue_find(Catalogue *catalogue, const char *text, TextFormat **format)
{
    NamedVersion version = {0};

    TRY(text[0] != '\0' ? adapter_name_check(text) : success());
    AdapterReference reference = catalogue_parse(catalogue, text);
    Status status = catalogue_find_version(catalogue, &reference, &version);

    *format = version.format;
    return status;
}

Status catalogue_use_handle(Catalogue *catalogue, uint64_t handle)
{
    char name[MAX_ADAPTER_NAME + 1];
    double now = system_seconds();

    while (names_find_due(&catalogue->loader.names, handle, now, name)) {
        TRY(bring_up_to_date(catalogue, name, now, false));
    }
    return success();
}

bool catalogue_offers(Catalogue *catalogue, const char *name, Fingerprint *fingerprint)
{
    Names *names = &catalogue->loader.names;
    NamedVersion version = catalogue_version(catalogue, name);
    Following following = names_following(names, name);
    SupplyState state;

    *fingerprint = version.fingerprint;
    text_format_release(version.format);
    if (version.format == NULL) {
        return names_state(names, name) == NAME_UNKNOWN &&
               discovery_has_adapter(catalogue->roots, name);
    }

    if (following.supply.path == NULL || following.is_stale ||
        failed(supply_look(&following.supply, &state)) ||
        supply_states_equal(&state, &following.loaded)) {
        return true;
    }
    *fingerprint = (Fingerprint){0};
    return !state.is_gone;
}

typedef struct {
    Names *names;
    NameUser use;
    void *context;
} Listing;

static Status use_unless_unloaded(void *argument, const char *name)
{
    const Listing *listing = argument;

    return names_state(listing->names, name) != NAME_UNLOADED ? listing->use(listing->context, name)
                                                              : success();
}

Status catalogue_list_loadable(Catalogue *catalogue, NameUser use, void *context)
{
    return discovery_list(catalogue->roots, use_unless_unloaded,
                          &(Listing){&catalogue->loader.names, use, context});
}

size_t catalogue_stale_count(Catalogue *catalogue)
{
    return names_stale_count(&catalogue->loader.names);
}
