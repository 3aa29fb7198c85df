#include "worker/serving/catalogue/following.h"

#include "common/cancellation.h"
#include "common/log.h"
#include "common/system.h"

/* Files that were refused are read again, since the fault may pass, for 1/20 of the time. */
#define RETRY_FACTOR 20

Load load_of_supply(const Supply *supply)
{
    return (Load){
        {supply->path, supply->roots, .options = supply->options},
        .replace = true,
        .pin = supply->pin,
    };
}

Status following_load(Loader *loader, Name *name, const Supply *supply, Load *load)
{
    Following following = {0};

    /* The look comes first, so that a change during the load is seen by the next check. */
    if (supply->path != NULL && !supply->is_snapshot) {
        following = (Following){*supply, .is_overridden = load->is_override,
                                .check_time = system_seconds()};
        supply_look(supply, &following.loaded);
    }
    TRY(loader_load(loader, name, load));
    names_set_following(&loader->names, name, &following);
    return success();
}

static Status switch_version(Loader *loader, Name *name, const SupplyState *state)
{
    Supply supply = name->following.supply;
    Load load = load_of_supply(&supply);

    if (!state->is_gone) {
        return following_load(loader, name, &supply, &load);
    }
    TRY(loader_unload(loader, name, NAME_UNKNOWN));
    log_info("withdrew adapter '%s': its files are gone", name->text);
    return success();
}

/* A chmod or a chown must not take an override back to the supply's older version. */
static bool is_unchanged(const Following *following, const SupplyState *state)
{
    return following->is_overridden ? state->stamp.value == following->loaded.stamp.value
                                    : supply_states_equal(state, &following->loaded);
}

/* `following` is a copy of the name's, which stands unless the name has switched. */
static Status follow(Loader *loader, Name *name, Following *following, bool *has_switched)
{
    const Supply *supply = &following->supply;
    SupplyState state;

    TRY(supply_look(supply, &state));
    if (is_unchanged(following, &state)) {
        following->is_stale = false;
        return success();
    }
    if (supply_states_equal(&state, &following->refused) &&
        following->check_time < following->retry_time) {
        return success();
    }

    /* A root that is gone, such as a volume that is not mounted, must not look like a deletion. */
    TRY(supply->roots != NULL ? adapter_roots_check(supply->roots) : success());

    Status settled = supply_settle(supply, 0, &state);
    if (failed(settled)) {
        return settled.code == STATUS_ABORTED ? success() : settled;
    }

    double start = system_seconds();
    Status status = switch_version(loader, name, &state);
    *has_switched = !failed(status) || name->state != NAME_LOADED;
    following->refused = state;
    following->retry_time = start + RETRY_FACTOR * (system_seconds() - start);
    return status;
}

Status following_check(Loader *loader, Name *name)
{
    Following following = name->following;
    bool has_switched = false;

    if (following.supply.path == NULL) {
        return success();
    }
    following.check_time = system_seconds();

    Status status = follow(loader, name, &following, &has_switched);
    TRY(failed(status) ? cancellation_check() : success());

    bool is_news =
        !following.is_stale || !supply_states_equal(&following.refused, &name->following.refused);
    if (failed(status) && is_news) {
        log_warning("adapter '%s' cannot follow its files, and keeps its old version: %s",
                    name->text, status.message);
    }
    following.is_stale |= failed(status);
    if (!has_switched) {
        names_set_following(&loader->names, name, &following);
    }
    return success();
}
