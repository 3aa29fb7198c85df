#include "worker/forward/blocks.h"
#include "worker/forward/routed_experts.h"

/* The choices are written whether or not they are wanted, so that a recorded pass serves both. */
static uint16_t *place_of_choices(const Forward *pass, const Layer *layer)
{
    const ModelWeights *model = pass->model;

    return pass->work->routed_experts +
           (size_t)(layer - model->table.layers) * model->config.mixture.chosen;
}

Rows experts_block(const Forward *pass, Rows rows, const Layer *layer)
{
    const ModelWeights *model = pass->model;
    const BlockSites *sites = &layer->mlp;
    size_t stacks = layer->experts.stacks.first;
    const PassBuffers *work = pass->work;
    Experts experts = {
        .batch = rows.batch,
        .parts = &model->matrices[stacks],
        .first_site = stacks,
        .kind = product_bit(&model->table, stacks),
        .mixture = model->config.mixture,
        .activation = model->config.activation,
        .router_logits = work->projected,
        .input = rows.hidden,
        .output = work->hidden,
        .choices = rows.batch == &pass->plan->tokens ? place_of_choices(pass, layer) : NULL,
        .choices_stride = routed_experts_width(&model->config),
    };

    block_normalize(pass, rows, sites->norm);
    block_project(
        pass, rows.batch,
        (BlockProduct){layer->experts.router, .input = rows.hidden, .output = work->projected});
    model->backend->experts(model->backend, &experts);

    return (Rows){rows.batch, rows.residual, work->hidden, sites};
}
