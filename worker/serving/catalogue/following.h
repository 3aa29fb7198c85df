/*
 * Keeps a name on the version that its supply holds. It all runs on the thread of a request for
 * that name, which has claimed the name.
 */
#pragma once

#include "worker/serving/catalogue/loading.h"

Load load_of_supply(const Supply *supply);

/* Loads anything under the name. The name follows the supply from the files' next change on. */
Status following_load(Loader *loader, Name *name, const Supply *supply, Load *load);

/*
 * Gives a loaded name the supply's new version if its files have changed and have settled, and
 * withdraws the name if they are gone. Where that cannot be done the old version stays, and the
 * name is stale. This fails only if the request is cancelled.
 */
Status following_check(Loader *loader, Name *name);
