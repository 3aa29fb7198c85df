/* Parses a model's config.json. End tokens are read with the tokenizer: see end_tokens.h. */
#pragma once

#include "common/json/json.h"
#include "loader/model/model_data.h"
#include "loader/quantized/quantization.h"

Status model_config_parse(json_t *object, ModelConfig *config);

/*
 * Reads the config in a model's folder. A caller that reads no weights may pass a NULL
 * `quantization`.
 */
Status model_config_read(const char *folder, ModelConfig *config, Quantization *quantization);
