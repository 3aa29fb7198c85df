/* The flags that name a model and its adapters, and loading what they name. */
#pragma once

#include "worker/cli/flags.h"
#include "worker/serving/catalogue/catalogue.h"

typedef struct {
    ModelOptions options;
    const char *revision;
    Strings adapters;          /* NAME=PATH */
    Strings alphas;            /* NAME=ALPHA */
    const char *chat_template; /* A file, or the template itself. */
    Flag flags[21];

    CataloguePolicy policy;

    AdapterRoots adapter_roots; /* `serve` has a flag for these. */
} Startup;

/* `inspect` has these two flags as well. */
Flag alpha_is_rank_flag(AdapterOptions *options);
Flag allow_other_base_flag(AdapterOptions *options);

/* The group points into `startup`, which starts zeroed. */
FlagGroup startup_flags(Startup *startup);
void startup_free(Startup *startup);

Status startup_check(const Startup *startup);

/*
 * Both download what they must, and show progress. CANCELLED if a blocked SIGINT or SIGTERM arrives
 * meanwhile. Both results start zeroed, and are the caller's to free whether or not this succeeds.
 */
Status startup_open_model(const Startup *startup, Model *model);
Status startup_load_adapters(const Startup *startup, const Model *model, Catalogue **catalogue);
