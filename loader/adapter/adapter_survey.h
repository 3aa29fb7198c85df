/* What the names of an adapter's tensors show of the model that it was trained on. */
#pragma once

#include "loader/adapter/adapter_targets.h"
#include "loader/files/safetensors.h"

typedef struct {
    ModelConfig model; /* The served model, or without one a guess that has no sizes. */
    TrainedClass trained;
    size_t expert_tensors;
} Survey;

/* Parses every name once, before anything depends on one. `model` may be NULL. */
Status adapter_survey(const Safetensors *index, const AdapterConfig *config,
                      const ModelConfig *model, Survey *survey);
