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
    STEP_USUAL, /* The other measures use this batch too. */
    STEP_LARGEST,
    STEP_SIZE_COUNT,
} StepSize;

typedef struct {
    EngineOptions options;
    size_t rows[STEP_SIZE_COUNT];
    size_t context; /* The tokens that a row of a decode step already has. */

    size_t sharing_rows; /* The rows of the step whose rows share their adapters. */
    size_t few_adapters;

    size_t prompt_tokens; /* The tokens of all a prefill's prompts together. */
    size_t prompts;

    size_t batch_keys;  /* The keys of each row, when attention is timed alone. */
    size_t single_keys; /* This is also the length of the long prompt. */
    size_t repeats;     /* How often an operation is repeated in the pass that times it. */

    /* How often an evicted adapter comes back during one timed stretch of steps. */
    size_t stretch_swap_ins;

    Rounds rounds;
    Rounds idea_rounds; /* The rounds that each tuning gets in one turn. */
    size_t idea_turns;
} Sizes;

typedef struct {
    size_t layers;
    size_t hidden_size;
    size_t intermediate_size;
    size_t query_heads;
    size_t kv_heads;
    size_t head_size;
    size_t vocab_size;
    bool tied_head;
    Mixture mixture;
} Dimensions;

typedef struct {
    const char *argument; /* The name that selects it on the command line. */
    const char *name;
    const Dimensions *dimensions;
    const Sizes *sizes;
    WeightFormat format;
    bool has_all_measures; /* Otherwise only the decode steps are timed. */

    /* The target for the small step without adapters, or zero if it has none. */
    double most_base_seconds;
} Workload;

/* The list ends with a workload that has no name. */
extern const Workload workloads[];

ModelConfig workload_config(const Workload *workload);
