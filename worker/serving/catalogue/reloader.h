/* Reads evicted adapters back from their files, and checks that their digests are unchanged. */
#pragma once

#include "worker/engine/loop.h"
#include "worker/model/model.h"

typedef struct Reloader Reloader;

/* Call this before the engine serves anything. Stop the reloader even if this fails. */
Status reloader_start(const Model *model, const AdapterRoots *roots, Loop *loop,
                      Reloader **reloader);

/* Call this after the last request has ended and before the loop stops. It accepts NULL. */
void reloader_stop(Reloader *reloader);
