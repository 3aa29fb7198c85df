/*
 * One resident model with its KV pool, adapters and sequences.
 *
 * One thread at a time may use an engine. The exceptions are `model`, `limits` and
 * `kv`, which never change and which any thread may read. step.h and generation.h are the two ways
 * to run it, and both end in engine_run_pass.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "scheduler/batcher.h"
#include "scheduler/owners.h"
#include "worker/engine/statistics.h"
#include "worker/forward/forward.h"
#include "worker/forward/plan.h"

enum {
    DEFAULT_STEP_ROWS = 128,
    DEFAULT_STEP_TOKENS = 2048,
    DEFAULT_PROMPTS = 1024,
    DEFAULT_KV_TOKENS = 65536,
    DEFAULT_CPU_PREFILL_TOKENS = 256,

    MAX_STEP_ROWS = 4096,
    MAX_STEP_TOKENS = 1 << 20,
    MAX_KV_TOKENS = 1 << 30,
};

/* Zero picks the default for each. */
typedef struct {
    const char *kv_dtype; /* "auto", "f32", "f16" or "bf16" */
    size_t kv_tokens;
    size_t step_rows;
    size_t step_tokens;
    size_t prompts;         /* Running and queued together. */
    size_t prefill_tokens;  /* Of prompts, in one batch of generation. */
    HashFunction page_hash; /* For the prefix cache, which is off without it. */
    const char *quantize;   /* "none" or "int8" */
} EngineOptions;

typedef struct {
    ModelWeights model;
    PassLimits limits;
    size_t max_prompts;
    KvPool kv;

    Workspace workspace;
    PlanStorage plan_storage;
    PassRow *rows; /* Each of these three has room for `limits.rows`. */
    Work *work;
    Sampled *sampled;

    Resources resources;
    Owners owners;
    Batcher batcher;
    Statistics statistics;
    atomic_bool is_draining;

    /* If set, the engine's user holds it, except during a forward pass. Others may read meanwhile.
     */
    pthread_mutex_t *observers;
} Engine;

/* The back end must be fresh, and must outlast the engine. */
Status engine_create(Backend *backend, const ModelData *data, const EngineOptions *options,
                     Engine **engine);

/* Every generation must have been destroyed. */
void engine_destroy(Engine *engine);

/* Fails while it admits no new sequence. Any thread may ask. */
Status engine_check_admission(const Engine *engine);

Status check_in_vocabulary(const uint32_t *tokens, size_t count, size_t vocab_size);

/* Fails unless there is a token and all are in the vocabulary. */
Status engine_check_tokens(const Engine *engine, const uint32_t *tokens, size_t count);

/* One forward pass. It reorders the rows, and leaves the sequences' lengths to the caller. */
Status engine_run_pass(Engine *engine, PassRow *rows, size_t count);

/* What became of a row that was in a pass with this status. */
Status engine_row_status(const Engine *engine, const PassRow *row, Status pass);
