#include "worker/serving/catalogue/supply.h"

#include <stdlib.h>
#include <string.h>

#include "common/cancellation.h"
#include "common/system.h"

#define POLL_SECONDS 0.02

/* A deploy that makes two renames leaves no folder between them, for far less time than this. */
#define ABSENCE_SECONDS 0.5

static Status locate(const AdapterRoots *roots, const char *path, Path *found)
{
    return roots != NULL ? adapter_roots_find(roots, path, found) : path_join("", path, found);
}

Status supply_look(const Supply *supply, SupplyState *state)
{
    Path path = {0};

    /* A broken link is PERMISSION_DENIED, like one that leads outside. Its stamp tells which. */
    Status status = locate(supply->roots, supply->path, &path);
    *state = (SupplyState){0};
    if (!failed(status) || status.code == STATUS_PERMISSION_DENIED) {
        status = adapter_files_stamp(path.text, &state->stamp);
    }

    state->is_gone = status.code == STATUS_NOT_FOUND;
    return state->is_gone ? success() : status;
}

static double seconds_to_settle(const SupplyState *state)
{
    return state->is_gone ? ABSENCE_SECONDS : stamp_seconds_to_settle(&state->stamp);
}

Status supply_settle(const Supply *supply, double patience, SupplyState *state)
{
    double last_chance = system_seconds() + patience;
    double end = system_seconds() + seconds_to_settle(state);

    while (system_seconds() < end) {
        SupplyState before = *state;

        system_sleep(POLL_SECONDS);
        TRY(cancellation_check());
        TRY(supply_look(supply, state));
        if (supply_states_equal(&before, state)) {
            continue;
        }
        if (system_seconds() > last_chance) {
            return failure(STATUS_ABORTED, "its files are still being written");
        }
        end = system_seconds() + seconds_to_settle(state);
    }
    return success();
}

bool supply_is_at(const Supply *supply, const AdapterRoots *roots, const char *path)
{
    Path own;
    Path other;
    Path own_real;
    Path other_real;

    if (failed(locate(supply->roots, supply->path, &own)) || failed(locate(roots, path, &other))) {
        return false;
    }

    /* A link may be flipped between two resolutions, so equal paths are not resolved at all. */
    return strcmp(own.text, other.text) == 0 || (realpath(own.text, own_real.text) != NULL &&
                                                 realpath(other.text, other_real.text) != NULL &&
                                                 strcmp(own_real.text, other_real.text) == 0);
}
