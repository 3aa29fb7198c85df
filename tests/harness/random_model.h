/* Models and adapters made in memory, of random shapes. They last until the test ends. */
#pragma once

#include "loader/adapter/adapter_data.h"
#include "loader/model/model_data.h"

/* Returns a small config whose sizes fit no kernel's tiles. */
ModelConfig random_config(void);

/* Returns a random config in which one layer has experts, or both have. */
ModelConfig random_config_with_experts(void);

/* Returns a random config of three layers as in Qwen3.5. Two are recurrent, and one attends. */
ModelConfig random_config_with_recurrence(void);

/* Gives a config with experts a shared one, which has a gate. */
void add_shared_expert(ModelConfig *config);

/* Gives a config with experts the sinks, the biases and the clamp of gpt-oss. */
void add_gpt_oss_layers(ModelConfig *config);

/* Makes a config one of four layers with all that Gemma 4 has. The last two share their caches. */
void add_gemma_4_layers(ModelConfig *config);

/* A config with these sizes, and no biases, window or head norms. */
ModelConfig plain_config(size_t hidden_size, size_t query_heads, size_t kv_heads, size_t head_size);

ModelTable table_of(const ModelConfig *config);
ModelData random_model(const ModelConfig *config, DType dtype);

/* Replaces most matrices with quantised ones, of several formats and some in act-order. */
void quantize_randomly(ModelData *model, WeightFormat usual);

/*
 * random_adapter() draws from every kind of update. random_lora() puts plain LoRA on the
 * projections and the experts.
 */
AdapterData random_adapter(const ModelConfig *config);
AdapterData random_lora(const ModelConfig *config, size_t rank);

/* Gives an adapter for this model a score head of its own. */
void add_score_head(AdapterData *adapter, const ModelData *model, size_t label_count);
