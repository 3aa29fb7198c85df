/* The experts that each token took, as messages. */
#pragma once

#include "proto/worker.pb-c.h"
#include "worker/forward/routed_experts.h"

/* The message points to the same ids. */
static inline Wire__RoutedExperts routed_experts_to_wire(RoutedExperts experts,
                                                         const ModelConfig *config)
{
    Wire__RoutedExperts message = WIRE__ROUTED_EXPERTS__INIT;

    message.tokens = (uint32_t)experts.token_count;
    message.layers = (uint32_t)config->layer_count;
    message.experts_per_token = (uint32_t)config->mixture.chosen;
    message.data = (ProtobufCBinaryData){routed_experts_size(experts), (uint8_t *)experts.ids};
    return message;
}
