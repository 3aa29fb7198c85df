#include "bench/gpu/workloads.h"

#include <string.h>

#include "tests/harness/random_model.h"

/* The first pass captures a graph, and the second sends it to the card. Neither is counted. */
static const Sizes real_sizes = {
    .options = {.kv_tokens = 40960},
    .rows = {1, 8, 32, 64},
    .context = 128,
    .sharing_rows = 128,
    .few_adapters = 4,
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

static const Sizes decode_sizes = {
    .options = {.kv_tokens = 16384},
    .rows = {1, 8, 16, 32},
    .context = 128,
    .rounds = {.uncounted = 2, .counted = 15},
};

static const Sizes tiny_sizes = {
    .options = {.kv_tokens = 320, .step_rows = 4, .step_tokens = 8, .step_outputs = 5},
    .rows = {1, 2, 3, 4},
    .context = 3,
    .sharing_rows = 4,
    .few_adapters = 2,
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

static const Dimensions llama_1b = {
    .layers = 16,
    .hidden_size = 2048,
    .intermediate_size = 8192,
    .query_heads = 32,
    .kv_heads = 8,
    .head_size = 64,
    .vocab_size = 128256,
    .tied_head = true,
};

static const Dimensions llama_8b = {
    .layers = 32,
    .hidden_size = 4096,
    .intermediate_size = 14336,
    .query_heads = 32,
    .kv_heads = 8,
    .head_size = 128,
    .vocab_size = 128256,
};

/* A quarter of the model's 48 layers leaves room for 32 adapters on all its experts. */
static const Dimensions qwen_mixture = {
    .layers = 12,
    .hidden_size = 2048,
    .intermediate_size = 6144,
    .query_heads = 32,
    .kv_heads = 4,
    .head_size = 128,
    .vocab_size = 151936,
    .mixture = {128, 8, 768, true},
};

static const Dimensions tiny_mixture = {1, 64, 128, 2, 1, 64, 128, .mixture = {4, 2, 32, true}};

static const Dimensions tiny = {
    .layers = 1,
    .hidden_size = 64,
    .intermediate_size = 128,
    .query_heads = 2,
    .kv_heads = 1,
    .head_size = 64,
    .vocab_size = 128,
};

#define INT8                                         \
    {                                                \
        CODES_INT8, DTYPE_BF16, SMALLEST_GROUP_SHIFT \
    }
#define INT4                       \
    {                              \
        CODES_UINT4, DTYPE_BF16, 7 \
    }

const Workload workloads[] = {
    {"8b", "Llama-3.1-8B in bf16", &llama_8b, &real_sizes, .has_all_measures = true},
    {"8b-int8", "Llama-3.1-8B in 8 bits", &llama_8b, &decode_sizes, INT8, false, 4.2e-3},
    {"8b-int4", "Llama-3.1-8B in 4 bits", &llama_8b, &decode_sizes, INT4, false, 3.5e-3},
    {"experts", "12 layers of Qwen3-30B-A3B in bf16", &qwen_mixture, &decode_sizes},
    {"1b", "Llama-3.2-1B in bf16", &llama_1b, &real_sizes},
    {"tiny", "A tiny shape in bf16", &tiny, &tiny_sizes, .has_all_measures = true},
    {"tiny-int4", "A tiny shape in 4 bits", &tiny, &tiny_sizes, INT4, false, 1},
    {"tiny-experts", "A tiny mixture", &tiny_mixture, &tiny_sizes},
    {0},
};

ModelConfig workload_config(const Workload *workload)
{
    const Dimensions *model = workload->dimensions;
    ModelConfig config =
        plain_config(model->hidden_size, model->query_heads, model->kv_heads, model->head_size);

    config.layer_count = model->layers;
    config.intermediate_size = model->intermediate_size;
    config.vocab_size = model->vocab_size;
    config.tied_head = model->tied_head;
    config.mixture = model->mixture;
    memset(config.has_experts, model->mixture.count > 0, model->layers);
    config.max_context = workload->sizes->options.kv_tokens;
    return config;
}
