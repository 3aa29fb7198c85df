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

    AdapterRoots adapter_roots; /* `serve` fills these from --adapter-dir. */
} Startup;

/* `inspect` has these two flags as well. */
Flag alpha_is_rank_flag(AdapterOptions *options);
Flag allow_other_base_flag(AdapterOptions *options);

/* Returns the flags, which store their values in `startup`. It must start zeroed. */
FlagGroup startup_flags(Startup *startup);
void startup_free(Startup *startup);

Status startup_check(const Startup *startup);

/*
 * Both download what is missing, show progress, and return CANCELLED if a blocked SIGINT or SIGTERM
 * arrives meanwhile. The caller passes a zeroed result, and frees it even after a failure.
 */
Status startup_open_model(const Startup *startup, Model *model);
Status startup_load_adapters(const Startup *startup, const Model *model, Catalogue **catalogue);
