/*
 * One resident model with its KV pool, adapters and sequences.
 *
 * One thread at a time may use an engine, except where a function says otherwise. step.h and
 * generation.h are the two ways to run it, and loop.h gives it a thread of its own.
 */
#pragma once

#include "scheduler/pages.h"
#include "scheduler/prefix_cache.h"
#include "worker/engine/statistics.h"
#include "worker/weights/model_weights.h"

enum {
    DEFAULT_STEP_ROWS = 128,
    DEFAULT_STEP_TOKENS = 2048,
    DEFAULT_STEP_OUTPUTS = 256,
    DEFAULT_PROMPTS = 2048, /* OpenAI's clients send this many inputs in one request to embed. */
    DEFAULT_KV_TOKENS = 65536,
    DEFAULT_STATES = 64, /* With recurrent layers, the default pool also has room for this many. */

    MAX_STEP_ROWS = 4096,
    MAX_STEP_TOKENS = 1 << 20,
    MAX_STEP_OUTPUTS = 1 << 16,
    MAX_KV_TOKENS = 1 << 30,
};

/* Zero picks the default for each. */
typedef struct {
    const char *kv_dtype; /* "auto", "f32", "f16", "bf16" or "fp8" */
    size_t kv_tokens;
    size_t step_rows;
    size_t step_tokens;
    size_t step_outputs;
    size_t prompts;         /* The most prompts that are running or queued: see queue_has_room. */
    size_t prefill_tokens;  /* The most prompt tokens in one batch of generation. */
    HashFunction page_hash; /* The prefix cache hashes pages with this, and is off if it is NULL. */
    const char *quantize;   /* "none" or "int8" */

    /* The context length. The default and the maximum is the model's own. */
    size_t context;

    bool never_speculates;
    const char *quantize_activations; /* "none" or "int8" */
} EngineOptions;

/* What is fixed when the engine is created. */
typedef struct {
    ModelWeights model;
    KvPool kv;
    KvLayer *kv_layers; /* A Layer's `cache` is an index here. */
    CacheShape cache_shape;
    PassLimits limits;

    size_t total_pages;      /* The pool's size in the callers' unit: see page_pool_room. */
    size_t longest_sequence; /* The tokens of a sequence that has the pool to itself. */

    /* The context length. `limits.context` is lower if the KV pool is smaller. */
    size_t max_context;

    size_t max_prompts;
    bool has_prefix_cache;
    bool speculates;
} EngineInfo;

/* A snapshot of what the engine holds. */
typedef struct {
    size_t free_pages;  /* This includes the pages that only the prefix cache holds. */
    size_t state_pages; /* A checkpoint that several sequences start from counts for each. */
    size_t checkpoints;
    size_t step_sequences;
    size_t running_prompts;
    size_t waiting_prompts;

    size_t adapter_names;
    size_t resident_adapters;
    size_t adapter_bytes;
    size_t adapter_budget;

    size_t host_images;
    size_t host_image_bytes;
    size_t host_image_budget;
} EngineLoad;

typedef struct Engine Engine;

/* The back end must not have been used yet, and must outlast the engine. */
Status engine_create(Backend *backend, const ModelData *data, const EngineOptions *options,
                     Engine **engine);

/* Every generation must have been destroyed. */
void engine_destroy(Engine *engine);

/* Any thread may call this. */
const EngineInfo *engine_info(const Engine *engine);

EngineLoad engine_load(const Engine *engine);
Statistics engine_statistics(const Engine *engine);

/* A draining engine admits no new sequence. */
void engine_set_draining(Engine *engine, bool is_draining);

/* Fails while the engine drains. Any thread may call this. */
Status engine_check_admission(const Engine *engine);

Status check_in_vocabulary(const uint32_t *tokens, size_t count, size_t vocab_size);

/* Fails if there is no token, or if one is outside the vocabulary. Any thread may call this. */
Status engine_check_tokens(const Engine *engine, const uint32_t *tokens, size_t count);
