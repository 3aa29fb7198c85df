/* Parses the constants that a model applies between its operations. */
#pragma once

#include "loader/model/family.h"

/* The config's `hidden_size` and `head_size` must already be set. */
Status scales_parse(const json_t *object, const Family *family, ModelConfig *config);
