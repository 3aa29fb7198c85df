#include "bench/gpu/workloads.h"

#include "tests/harness/random_model.h"

/* The first pass captures a graph, and the second sends it to the card. Neither is counted. */
static const Sizes real_sizes = {
    .options = {.kv_tokens = 32768},
    .rows = {1, 8, 32, 64},
    .context = 128,
    .prompt_tokens = 2048,
    .prompts = 8,
    .batch_keys = 2048,
    .single_keys = 16000,
    .repeats = 64,
    .stretch_swap_ins = 10,
    .rounds = {.uncounted = 2, .counted = 15},
    .idea_rounds = {.uncounted = 2, .counted = 3},
    .idea_turns = 5,
};

static const Sizes tiny_sizes = {
    .options = {.kv_tokens = 256, .step_rows = 4, .step_tokens = 8, .step_outputs = 4},
    .rows = {1, 2, 3, 4},
    .context = 3,
    .prompt_tokens = 8,
    .prompts = 2,
    .batch_keys = 20,
    .single_keys = 140,
    .repeats = 2,
    .stretch_swap_ins = 2,
    .rounds = {.uncounted = 1, .counted = 1},
    .idea_rounds = {.counted = 1},
    .idea_turns = 1,
};

const Workload llama_1b = {
    .name = "Llama-3.2-1B",
    .sizes = &real_sizes,
    .layers = 16,
    .hidden_size = 2048,
    .intermediate_size = 8192,
    .query_heads = 32,
    .kv_heads = 8,
    .head_size = 64,
    .vocab_size = 128256,
    .tied_head = true,
};

const Workload llama_8b = {
    .name = "Llama-3.1-8B",
    .sizes = &real_sizes,
    .layers = 32,
    .hidden_size = 4096,
    .intermediate_size = 14336,
    .query_heads = 32,
    .kv_heads = 8,
    .head_size = 128,
    .vocab_size = 128256,
    .has_targets = true,
};

const Workload tiny_workload = {
    .name = "A tiny shape",
    .sizes = &tiny_sizes,
    .layers = 1,
    .hidden_size = 64,
    .intermediate_size = 128,
    .query_heads = 2,
    .kv_heads = 1,
    .head_size = 64,
    .vocab_size = 128,
    .has_targets = true,
};

ModelConfig workload_config(const Workload *workload)
{
    ModelConfig config = plain_config(workload->hidden_size, workload->query_heads,
                                      workload->kv_heads, workload->head_size);

    config.layer_count = workload->layers;
    config.intermediate_size = workload->intermediate_size;
    config.vocab_size = workload->vocab_size;
    config.tied_head = workload->tied_head;
    config.max_context = workload->sizes->options.kv_tokens;
    return config;
}
