/* The threads that bring evicted adapters back: from their images, or else from their files. */
#pragma once

#include "worker/engine/adapters/swap_in.h"
#include "worker/engine/loop.h"

typedef struct Returns Returns;

/* Reads and packs a version from its `origins_to_read`. Several threads may call it at once. */
typedef AdapterRead (*ReadAgain)(void *context, const AdapterVersion *version);

/* Call before the engine serves anything. Stop them whether or not this succeeds. */
Status returns_start(Engine *engine, Loop *loop, ReadAgain read_again, void *context,
                     Returns **returns);

/* Call after the last request has ended, and before the loop stops. Accepts NULL. */
void returns_stop(Returns *returns);
