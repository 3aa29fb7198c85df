/* Parses how each layer attends: its heads, its window, and whether it has RoPE. */
#pragma once

#include "loader/model/family.h"

/* The config's `hidden_size` and `layer_count` must already be set. */
Status attention_parse(json_t *object, const Family *family, ModelConfig *config);
