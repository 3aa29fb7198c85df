/* Reads a config's settings for a mixture of experts. */
#pragma once

#include "loader/model/family.h"

/*
 * Sets `mixture` and `has_experts`. The config's sizes and layer count must be set already. Its
 * `intermediate_size` becomes 0 if no layer has a dense MLP.
 */
Status mixture_parse(const json_t *object, const Family *family, ModelConfig *config);
