/* A model's config.json. Its end tokens are read with the tokenizer: see end_tokens.h. */
#pragma once

#include "common/json/json.h"
#include "loader/model/model_data.h"
#include "loader/quantized/quantization.h"

Status model_config_parse(json_t *object, ModelConfig *config);

/* `quantization` is NULL for a caller that reads no weights. */
Status model_config_read(const char *folder, ModelConfig *config, Quantization *quantization);
