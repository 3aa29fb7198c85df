/* Matches the tensors of a checkpoint to the sites of its model. */
#pragma once

#include "loader/model/model_data.h"
#include "loader/model/tensor_source.h"

typedef struct {
    TensorSource weight;
    TensorSource bias;
} SiteSources;

typedef struct {
    const char *folder;
    Shards *shards;
    const Quantization *quantization;
    ModelReader *reader;

    SiteSources *sources; /* Indexed by site, and zeroed at first. */
    ModelData *data;      /* It has its config and its table, and zeroed modules at first. */
} Checkpoint;

/*
 * Fills in the modules' tensors, and fails if one is missing or if the files have any other. The
 * caller frees the sources whether or not this succeeds.
 */
Status model_tensors_find(const Checkpoint *checkpoint);
