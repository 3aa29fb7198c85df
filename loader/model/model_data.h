/* A validated model as plain data. The engine takes this, and so it needs no parser. */
#pragma once

#include "loader/model/model_table.h"

typedef struct {
    Tensor weight;
    Tensor bias;

    /*
     * GPTQ's act-order sorts a matrix's columns by their group. This array then gives the input
     * that each column multiplies. It is NULL for any other matrix.
     */
    const uint32_t *input_order;
} ModuleData;

typedef struct {
    ModelConfig config;
    ModelTable table;
    ModuleData *modules; /* The tensors of each site. */
} ModelData;

/* Whether a checkpoint holds a weight for a site. It has none for a head that is tied or absent. */
static inline bool stores_weight(const ModelData *data, size_t site)
{
    return data->table.modules[site].shape.rows > 0 &&
           !(site == SITE_HEAD && data->config.tied_head);
}
