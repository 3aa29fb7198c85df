/* The experts that each token took, for a caller that replays the routing in training. */
#pragma once

#include <stdint.h>

#include "common/buffer.h"
#include "common/sizes.h"
#include "loader/model/model_data.h"

/* Asks for the experts of a sequence's tokens. A zeroed request asks for none. */
typedef struct {
    bool is_wanted;
    size_t start; /* The first position whose experts are wanted. */
} ExpertsRequest;

/*
 * The experts of consecutive tokens, as [token][layer][chosen]. A layer lists them from the largest
 * router logit down, and a layer without experts has zeros.
 */
typedef struct {
    const uint16_t *ids;
    size_t token_count;
    size_t width; /* The ids of one token: see routed_experts_width. */
} RoutedExperts;

static inline size_t routed_experts_width(const ModelConfig *config)
{
    return config->layer_count * config->mixture.chosen;
}

/* Returns the size in bytes. */
static inline size_t routed_experts_size(RoutedExperts experts)
{
    return experts.token_count * experts.width * sizeof *experts.ids;
}

/* Returns the experts of the first `count` tokens, or of all if there are fewer. */
static inline RoutedExperts routed_experts_before(RoutedExperts experts, size_t count)
{
    return (RoutedExperts){experts.ids, smaller(count, experts.token_count), experts.width};
}

/* Returns the experts that routed_experts_before leaves out. */
static inline RoutedExperts routed_experts_after(RoutedExperts experts, size_t count)
{
    size_t skipped = smaller(count, experts.token_count);

    return (RoutedExperts){experts.ids + skipped * experts.width, experts.token_count - skipped,
                           experts.width};
}

static inline RoutedExperts routed_experts_in(const Buffer *buffer, const ModelConfig *config)
{
    size_t width = routed_experts_width(config);
    size_t count = buffer->size > 0 ? buffer->size / sizeof(uint16_t) / width : 0;

    return (RoutedExperts){(const uint16_t *)buffer->data, count, width};
}

static inline Status check_has_experts(const ModelConfig *config)
{
    return config->mixture.count > 0
               ? success()
               : status_about("return_routed_experts",
                              failure(STATUS_FAILED_PRECONDITION,
                                      "there are no routed_experts to return: the model is not a "
                                      "mixture of experts"));
}
