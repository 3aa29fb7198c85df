/* The private state and helpers that the catalogue's source files share. */
#pragma once

#include "worker/serving/catalogue/catalogue.h"

struct Catalogue {
    Loader loader;
    const AdapterRoots *roots;
    CataloguePolicy policy;
};

/* Gives the supply that a name would have in the --adapter-dir folders. It need not exist. */
static inline Supply supply_in_roots(const Catalogue *catalogue, const Name *name)
{
    return (Supply){name->text, catalogue->roots, catalogue->policy.defaults};
}

/*
 * Logs a failed load, and returns `status` unchanged. A failure at start-up is not logged here,
 * since it ends the program with its own message.
 */
Status catalogue_log_refusal(const Catalogue *catalogue, const char *name, Status status);

/* Works like catalogue_find(), but takes a parsed reference and gives the whole version. */
Status catalogue_find_version(Catalogue *catalogue, const AdapterReference *reference,
                              NamedVersion *version);
