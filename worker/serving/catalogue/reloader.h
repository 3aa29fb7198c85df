/* Reads evicted adapters back from their files, and makes sure that those are still the same. */
#pragma once

#include "worker/engine/loop.h"
#include "worker/model/model.h"

typedef struct Reloader Reloader;

/* Call before the engine serves anything. Stop it whether or not this succeeds. */
Status reloader_start(const Model *model, const AdapterRoots *roots, Loop *loop,
                      Reloader **reloader);

/* Call after the last request has ended, and before the loop stops. Accepts NULL. */
void reloader_stop(Reloader *reloader);
