/* Which layers of a model are recurrent, and the shape of their gated delta nets. */
#pragma once

#include "loader/model/family.h"

/* The config's `layer_count` and `activation` must already be set. */
Status delta_net_parse(const json_t *object, const Family *family, ModelConfig *config);
