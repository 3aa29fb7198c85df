/*
 * Gives each tensor of an adapter its place in the model. Every tensor must be one that the config
 * asks for, and every one that it asks for must be there: PEFT passes over both faults, and then
 * gives fluent wrong answers.
 */
#pragma once

#include "loader/adapter/adapter_config.h"
#include "loader/adapter/adapter_data.h"
#include "loader/model/model_data.h"

typedef struct {
    const char *config_name; /* The names are for messages. */
    const AdapterConfig *config;
    const char *weights_name;
    Text weights;
} AdapterInput;

/*
 * Fills the updates of a zeroed `adapter` with tensors that point into the weights. The caller
 * frees them in any case. Without a `model`, the checks against its shape are left out.
 */
Status adapter_tensors_attach(const AdapterInput *input, const ModelConfig *model,
                              ModelTable *table, AdapterData *adapter);
