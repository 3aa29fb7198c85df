/*
 * Random bf16 weights for a model of any size. Every tensor is cut from one block of noise, so 16
 * GB of them take no time to make. They last until test_free_all.
 */
#pragma once

#include "loader/adapter/adapter_data.h"
#include "loader/model/model_data.h"

/* The projections and an untied head have this format. */
ModelData noise_model(const ModelConfig *config, WeightFormat format);

/* Returns a random adapter for all seven projections, those of every expert included. */
AdapterData noise_adapter(const ModelData *model, size_t rank);

/* Returns the bytes of that adapter's factors. */
size_t noise_adapter_size(const ModelConfig *config, size_t rank);
