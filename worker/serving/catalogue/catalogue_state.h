/* What the catalogue's own files share. */
#pragma once

#include "worker/serving/catalogue/catalogue.h"

struct Catalogue {
    Loader loader;
    const AdapterRoots *roots;
    CataloguePolicy policy;
};

/* The supply that a name has in the roots, whether or not anything is there. */
static inline Supply supply_in_roots(const Catalogue *catalogue, const Name *name)
{
    return (Supply){name->text, catalogue->roots, catalogue->policy.defaults};
}

/* Gives `status` back. A failure at start-up is not logged, since it ends the program. */
Status catalogue_log_refusal(const Catalogue *catalogue, const char *name, Status status);

/* As catalogue_find, for a reference that has been parsed. */
Status catalogue_find_version(Catalogue *catalogue, const AdapterReference *reference,
                              NamedVersion *version);
