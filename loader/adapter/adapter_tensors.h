/*
 * Gives each tensor of an adapter its place in the model. The file must have exactly the tensors
 * that the config asks for. PEFT ignores extra and missing tensors, and then gives fluent wrong
 * answers.
 */
#pragma once

#include "loader/adapter/adapter_config.h"
#include "loader/adapter/adapter_data.h"
#include "loader/model/model_data.h"

typedef struct {
    const char *config_name; /* The two names appear only in messages. */
    const AdapterConfig *config;
    const char *weights_name;
    Text weights;
} AdapterInput;

/*
 * Builds the model's `table`, and fills the updates of a zeroed `adapter` with tensors that point
 * into the weights. The caller frees both whether or not this succeeds. With a NULL `model`, shapes
 * are not checked.
 */
Status adapter_tensors_attach(const AdapterInput *input, const ModelConfig *model,
                              ModelTable *table, AdapterData *adapter);
