/*
 * Which heads a checkpoint has. Its tensors decide this, because "architectures" in config.json is
 * often wrong: Qwen3-Embedding says Qwen3ForCausalLM, and has no lm_head.
 */
#pragma once

#include "loader/files/shards.h"
#include "loader/model/model_settings.h"

/* Sets the config's `label_count` and `lacks_lm_head` from the names and shapes in the shards. */
Status model_heads_find(const Shards *shards, ModelConfig *config);

/* Fails if a score head has more than MAX_LABELS outputs. `name` is the name of its tensor. */
Status check_label_count(const char *name, size_t label_count);
