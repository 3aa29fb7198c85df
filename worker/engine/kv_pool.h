/* Chooses the type and the size of an engine's KV pool, and allocates it. */
#pragma once

#include "worker/engine/engine.h"

/* `name` is the value of --kv-dtype, or NULL, and `weights` is the type of the key projection. */
Status kv_pool_choose_type(const char *name, const Backend *backend, DType weights, KvPool *kv);

/*
 * Call this once the weights are on the device and the batcher has its limits. It also sets the
 * limits that depend on the pool. engine_destroy frees what it has made, even if it fails.
 */
Status kv_pool_create(Engine *engine, const EngineOptions *options);
