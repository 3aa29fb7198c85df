/*
 * The first dimensions of the residual, one for each expert, are set aside. The embedding gives
 * them evenly spaced values in a random order, no block adds to them, and a router reads nothing
 * else. The norm before a router scales them all alike, so they keep their order.
 */
#include "tests/gpu/route_by_token.h"

#include "tests/harness/random.h"

static void set_value(const Tensor *tensor, size_t row, size_t column, float value)
{
    dtype_store(tensor->dtype, (void *)tensor->data, row * tensor->columns + column, value);
}

/* Clears the first `count` rows of every `period`. */
static void clear_rows(const Tensor *tensor, size_t count, size_t period)
{
    size_t row_size = tensor_row_size(tensor);

    for (size_t first = 0; first < tensor->rows; first += period) {
        memset((char *)tensor->data + first * row_size, 0, count * row_size);
    }
}

/* Returns the base's weight at a site, which no adapter changes any longer. */
static const Tensor *without_updates(Script *script, size_t site)
{
    for (size_t index = 0; index < SCRIPT_ADAPTERS; index++) {
        script->adapters[index].updates[site] = (ModuleUpdate){0};
    }
    return &script->model.modules[site].weight;
}

/* The last of a block's output sites writes to the residual. Adapters keep their LoRA there. */
static void spare_reserved_dimensions(Script *script, Sites output)
{
    const ModelConfig *config = &script->model.config;
    size_t site = output.first + output.count - 1;

    clear_rows(&script->model.modules[site].weight, config->mixture.count, config->hidden_size);
    for (size_t index = 0; index < SCRIPT_ADAPTERS; index++) {
        ModuleUpdate *update = &script->adapters[index].updates[site];

        *update = (ModuleUpdate){update->lora_a, update->lora_b, update->scale};
        clear_rows(&update->lora_b, config->mixture.count, config->hidden_size);
    }
}

static void read_reserved_dimensions(Script *script, const ExpertSites *experts)
{
    size_t count = script->model.config.mixture.count;
    const Tensor *norm = without_updates(script, experts->router_norm);
    const Tensor *router = without_updates(script, experts->router.first);
    const uint32_t *dimensions = random_order(count);

    clear_rows(router, count, count);
    for (size_t expert = 0; expert < count; expert++) {
        set_value(norm, 0, dimensions[expert], 1);
        set_value(router, expert, dimensions[expert], 1);
    }
}

void route_by_token(Script *script)
{
    const ModelTable *table = &script->model.table;
    const Tensor *embedding = without_updates(script, SITE_EMBEDDING);
    size_t count = script->model.config.mixture.count;

    for (size_t token = 0; token < embedding->rows; token++) {
        const uint32_t *places = random_order(count);

        for (size_t dimension = 0; dimension < count; dimension++) {
            set_value(embedding, token, dimension, (float)places[dimension] / (float)count - 0.5F);
        }
    }

    for (const Layer *layer = table->layers; layer < table->layers + table->layer_count; layer++) {
        spare_reserved_dimensions(script, layer->mixer.output);
        spare_reserved_dimensions(script,
                                  layer->has_experts ? layer->experts.stacks : layer->mlp.output);
        if (layer->has_experts) {
            read_reserved_dimensions(script, &layer->experts);
        }
    }
}
