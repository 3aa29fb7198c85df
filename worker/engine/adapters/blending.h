/* Adds a loaded adapter to a blend, from a thread other than the engine's. */
#pragma once

#include "worker/engine/loop.h"
#include "worker/weights/blend.h"

/*
 * If the named adapter is evicted, this waits until it is swapped in. `digest` gets the digest of
 * the version that was added.
 */
Status blend_add_loaded(Blend *blend, Loop *loop, const char *name, float weight, Digest *digest);
