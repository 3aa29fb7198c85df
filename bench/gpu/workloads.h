/* The models that are measured, and the size of each measure. */
#pragma once

#include "bench/gpu/timing.h"
#include "worker/engine/engine.h"

enum {
    RANK = 16
};

/* The decode steps. Each but the largest has a target. */
typedef enum {
    STEP_SINGLE,
    STEP_SMALL,
    STEP_USUAL, /* The batch of the other measures too. */
    STEP_LARGEST,
    STEP_SIZE_COUNT,
} StepSize;

typedef struct {
    EngineOptions options;
    size_t rows[STEP_SIZE_COUNT];
    size_t context; /* Of a row in a decode step. */

    size_t prompt_tokens; /* Of all prompts of a prefill together. */
    size_t prompts;

    size_t batch_keys; /* Of each row, where attention is timed by itself. */
    size_t single_keys;
    size_t repeats; /* Of an operation in the pass that times it. */

    size_t
        stretch_swap_ins; /* Of an evicted adapter, in a stretch of steps that is timed as one. */

    Rounds rounds;
    Rounds idea_rounds; /* In one turn of a tuning. */
    size_t idea_turns;
} Sizes;

typedef struct {
    const char *name;
    const Sizes *sizes;
    size_t layers;
    size_t hidden_size;
    size_t intermediate_size;
    size_t query_heads;
    size_t kv_heads;
    size_t head_size;
    size_t vocab_size;
    bool tied_head;
    bool has_targets; /* Without them, only its decode steps are timed. */
} Workload;

extern const Workload llama_1b;
extern const Workload llama_8b;
extern const Workload tiny_workload;

ModelConfig workload_config(const Workload *workload);
