/* Parses how each layer attends: its heads, its window, whose keys it reads, and if it has RoPE. */
#pragma once

#include "loader/model/family.h"

/* The config's `hidden_size` and `layer_count` must already be set. */
Status attention_parse(json_t *object, const Family *family, ModelConfig *config);
