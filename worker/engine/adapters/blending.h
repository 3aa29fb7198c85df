/* Lets another thread than the engine's read a loaded adapter into a blend. */
#pragma once

#include "worker/engine/loop.h"
#include "worker/weights/blend.h"

/*
 * Waits for an evicted adapter to be swapped in, and gives the digest of the version that it added.
 */
Status blend_add_loaded(Blend *blend, Loop *loop, const char *name, float weight, Digest *digest);
