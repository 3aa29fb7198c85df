/* The threads that bring evicted adapters back: from their images, or else from their files. */
#pragma once

#include "worker/engine/adapters/swap_in.h"
#include "worker/engine/loop.h"

typedef struct SwapThreads SwapThreads;

/* Reads and packs a version from its `origins_to_read`. Several threads may call it at once. */
typedef AdapterRead (*ReadAgain)(void *context, const AdapterVersion *version);

/* Call this before the engine serves anything. Stop the threads whether or not it succeeds. */
Status swap_threads_start(Engine *engine, Loop *loop, ReadAgain read_again, void *context,
                          SwapThreads **swapper);

/* Call after the last request has ended, and before the loop stops. Accepts NULL. */
void swap_threads_stop(SwapThreads *swapper);
