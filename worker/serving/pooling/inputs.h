/* Turns the inputs of a pooling request into prompts, each with its Readout. */
#pragma once

#include "worker/serving/pooling/request.h"

/* The version of the model or adapter that a request names. */
typedef struct {
    const Model *base;
    TextFormat *format;
    size_t label_count; /* The outputs of the score head that it uses, or 0 if it has none. */
} PoolingModel;

/* Every input is checked here, so a bad one is refused before any is computed. */
Status pooling_read_inputs(const PoolingRequest *request, const PoolingModel *model,
                           Prompts *prompts);
