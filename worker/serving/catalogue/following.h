/*
 * Hot reloading: a name that follows its supply gets a new version when the supply's files change.
 * There is no watcher thread. These functions run on the thread of a request, which must have
 * claimed the name (see names.h).
 */
#pragma once

#include "worker/serving/catalogue/loading.h"

/* Describes a load of the supply's files that replaces the name's current version. */
Load load_of_supply(const Supply *supply);

/*
 * Loads `load` under the name, whether or not its content comes from `supply`. The next change to
 * the supply's files replaces that content.
 */
Status following_load(Loader *loader, Name *name, const Supply *supply, Load *load);

/*
 * Reloads a name if its files have changed and are no longer being written, and unloads it if they
 * are gone. If the reload fails, the old version stays and the name is marked as stale. This
 * function fails only if the request is cancelled.
 */
Status following_check(Loader *loader, Name *name);
