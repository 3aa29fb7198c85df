/* The flags that name a model and its adapters, and loading what they name. */
#pragma once

#include "worker/cli/flags.h"
#include "worker/serving/catalogue.h"

typedef struct {
    ModelOptions options;
    Strings adapters;          /* NAME=PATH */
    Strings alphas;            /* NAME=ALPHA */
    const char *chat_template; /* A file, or the template itself. */
    Flag flags[16];

    /* `serve` has flags for these. */
    AdapterRoots adapter_roots;
    float adapter_mebibytes; /* Zero: a share of the free memory. */
    bool may_evict;
} Startup;

/* The group points into `startup`, which starts zeroed. */
FlagGroup startup_flags(Startup *startup);
void startup_free(Startup *startup);

Status startup_check(const Startup *startup);

/*
 * Shows progress on a terminal. CANCELLED if a blocked SIGINT or SIGTERM arrives meanwhile. Both
 * results start zeroed, and are the caller's to free whether or not this succeeds.
 */
Status startup_load(const Startup *startup, Model *model, Catalogue **catalogue);
