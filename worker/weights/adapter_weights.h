/* An adapter on the device. */
#pragma once

#include "loader/adapter_data.h"
#include "scheduler/adapters.h"
#include "worker/weights/model_weights.h"

/*
 * Any thread may call this, also during a pass. The caller gives the content to the registry or
 * drops its weights; `data` is not needed afterwards.
 */
Status adapter_weights_create(const ModelWeights *model, const AdapterData *data,
                              AdapterContent *content);

/* A segment of this resident adapter, with no rows yet. */
Segment adapter_weights_segment(const AdapterVersion *version);
