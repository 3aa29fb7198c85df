/* A random model, its adapters, and steps that reach every kernel and every kind of graph. */
#pragma once

#include "tests/harness/rig.h"
#include "worker/engine/step.h"

enum {
    SCRIPT_ADAPTERS = 4,
    SCRIPT_STEPS = 16,
    SCRIPT_SEQUENCES = 34,
};

typedef struct {
    ModelData model;
    AdapterData adapters[SCRIPT_ADAPTERS];
    size_t kv_tokens;
    size_t step_tokens;
    StepRow *rows[SCRIPT_STEPS];
    size_t row_counts[SCRIPT_STEPS];
} Script;

/* One prompt has `longest` tokens. It all lasts until test_free_all. */
Script script_make(const ModelConfig *config, DType dtype, size_t longest);

/* Close the engine whether or not this succeeds. */
Status script_open(const Script *script, const char *device, const char *kv_dtype, Engine **engine);

/* What one step gave. The first four fields are for the outputs that are tokens. */
typedef struct {
    size_t count;
    float *logits;
    Sampled *outputs;
    bool *scores; /* Whether the output scores a token. */

    float *values; /* The values of the other rows, one after another. */
    size_t value_count;
} Answers;

/* Fails if any row does. */
Status script_run_step(const Script *script, size_t step, Engine *engine, Answers *answers);
